"""Holes: the smallest valid combinations of levels that none of several spaces can draw. No kernel is run."""

from kernvet.space.holes.finding import find_holes
from kernvet.space.holes.found import ABSENT, Cause, Holes

__all__ = ["ABSENT", "Cause", "Holes", "find_holes"]
