"""The envelope: for each output element, the exact value and how far honest rounding can move it."""
