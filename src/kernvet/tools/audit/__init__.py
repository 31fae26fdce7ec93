"""Asks whether a problem can be passed without solving it. No candidate runs: the oracle plays the shortcuts."""
