"""Plays kernels that do not solve a problem, and holds them to an `allclose` harness and to the envelope."""
