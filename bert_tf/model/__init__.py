"""Keras 3 layers and their configuration. Runs on any Keras backend."""
