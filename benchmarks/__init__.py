"""Benchmarks. Each is a script: see docs/speed.md."""
