"""Documents to masked, paired, shuffled pre-training records."""
