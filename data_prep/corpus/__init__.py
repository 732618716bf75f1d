"""Wikipedia dumps, extractor output and books to documents of sentences."""
