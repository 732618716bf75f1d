"""Thin wrappers over libraries for paths, atomic writes, text, tables, errors and progress."""
