"""Turns files into token arrays. Importing this package never loads TensorFlow."""
