"""Configuration spaces: knobs, draws, covering, holes and shrinking. Imports no torch."""
