"""Flags to dataclasses to library calls. TensorFlow loads only after the flags are parsed."""
