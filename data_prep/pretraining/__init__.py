"""Turns documents into masked, paired and shuffled pre-training records."""
