"""Frozen data and the typed protocol, which every process shares. It imports no torch."""

__version__ = "0.1.0"  # here, so that no module need import the public names to know it
