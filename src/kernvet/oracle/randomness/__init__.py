"""Judges a candidate whose reference is random: one call by its draws, and many by their distribution."""
