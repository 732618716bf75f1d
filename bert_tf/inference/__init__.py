"""Answers from raw text in plain Python, around any runtime. Nothing here needs TensorFlow."""
