"""Measures torchkem against its targets and peers: `python -m benchmarks`."""
