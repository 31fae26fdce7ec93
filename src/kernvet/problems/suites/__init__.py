"""Files that declare `kv.Suite`s. What is named here imports no torch; `drawn` and `standing_in` do."""

from kernvet.problems.suites.declaration import Suite
from kernvet.problems.suites.loader import load_suites

__all__ = ["Suite", "load_suites"]
