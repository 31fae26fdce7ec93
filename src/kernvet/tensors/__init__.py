"""Tensors as data: their transport, their nesting, and the state that their values depend on."""
