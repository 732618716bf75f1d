"""Turns Wikipedia dumps, extractor output and books into documents of sentences."""
