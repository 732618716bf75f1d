"""Labelled data sets to examples, and examples to token arrays."""
