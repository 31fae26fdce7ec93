"""Files that declare `kv.Suite`s. Only `source` imports torch."""

from kernvet.problems.suites.declaration import Suite
from kernvet.problems.suites.loader import load_suites

__all__ = ["Suite", "load_suites"]
