"""Tells whether an accelerator kernel is right, and how fast it is, against a PyTorch reference."""

__version__ = "0.1.0"
