"""The commands, which turn flags into the library's options. TensorFlow loads only after the flags are parsed."""
