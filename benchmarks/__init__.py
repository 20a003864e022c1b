"""Measurements of speed and of filtering quality. Each module is a command: python -m benchmarks.NAME."""
