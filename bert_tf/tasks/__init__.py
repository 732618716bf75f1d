"""For each task: its data, loss, metrics and output files."""
