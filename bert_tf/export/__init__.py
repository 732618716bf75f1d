"""Writes exports: the text steps as graph ops, and a file for each format."""
