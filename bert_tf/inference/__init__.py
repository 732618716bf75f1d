"""Turns raw text into answers in plain Python, with any runtime. Nothing here needs TensorFlow."""
