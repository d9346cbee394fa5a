"""Slow, plain implementations that the kernels are compared with. They share no code with torchkem."""
