"""Frozen data and the typed protocol, which every process shares. It imports no torch."""
