"""Tokenizers as graph ops, equal to the Python ones in ids and offsets."""
