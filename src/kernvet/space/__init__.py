"""Configuration spaces: knobs, draws, covering, holes and shrinking. Imports no torch."""

from kernvet.space.space import Space as Space
