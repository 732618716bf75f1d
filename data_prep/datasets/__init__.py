"""Reads labelled data sets into examples, and encodes examples as token arrays."""
