"""A case: one set of inputs and weights, and the manner in which it is put to a candidate."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

AFTER = "after:"  # starts the name of a case that follows a call at other sizes
PARTS = "parts:"  # starts the name of one of the problem's own draws that is judged part by part
BACKWARD = ":backward"  # ends the name of a limit's case that has a backward pass too
SECRET_DRAWS = 2**33  # are numbered from here
ONLY = "@"  # in an id, starts the steps that it keeps: given/0@2.decode,5.decode


@dataclass(frozen=True)
class Emulation:
    """What a case asks of the interpreter, and of autotuners."""

    limit: float | None = None  # of counted work, in place of the usual
    config: int | None = None  # each autotuner runs this configuration of its ranking
    compile_first: bool = False
    target: str | None = None
    unlucky: bool = False  # races come out the other way
    hasty: bool = False  # on a device, an autotuner takes the first configuration that runs, and times none
    race: int = 0  # which of each launch's races comes out the other way


@dataclass(frozen=True)
class Case:
    """Its values depend on the problem, the seed and its id alone. So does its manner, so that a replay agrees."""

    probe: str
    name: str
    steps: str = ""  # of a sequence, the only ones to take
    own: bool = False  # it has the problem's own inputs
    refusable: bool = False
    fresh: bool = False  # the candidate is loaded and built anew for it
    reweighted: bool = False
    times: int = 1
    poison: str | None = None  # what new tensors hold: "nan" or "finite"
    guarded: bool = False
    tentative: bool = False  # its inputs may break a promise, so a failure counts only if a new process is right
    traced: bool = False
    conduct: str | None = "inputs"  # what else the calls are held to; "all" includes where their results lie
    emulation: Emulation = Emulation()

    @property
    def id(self) -> str:
        return f"{self.probe}/{self.name}" + (ONLY + self.steps if self.steps else "")

    @property
    def sizes(self) -> dict[str, int]:
        """Those that it changes, on both sides."""
        return {} if self.name.startswith(AFTER) or self.limit else read_sizes(self.name)

    @property
    def constants(self) -> Mapping[str, int | str]:
        """All that it changes of them: its sizes, or one other argument, as --set would spell it."""
        if self.limit != "arguments":
            return self.sizes
        name, _, value = self.name.removeprefix("arguments:").removesuffix(BACKWARD).rpartition("=")
        return {name: value}

    @property
    def limit(self) -> str:
        """The one that it tries, if it is of that probe."""
        return self.name.partition(":")[0] if self.probe == "limits" else ""

    @property
    def backward(self) -> bool:
        """Whether gradients are among its outputs."""
        return self.probe == "gradients" or (bool(self.limit) and self.name.endswith("backward"))

    @property
    def is_secret(self) -> bool:
        """A draw that no other candidate will get."""
        return self.probe == "given" and self.name.isdecimal() and int(self.name) >= SECRET_DRAWS

    @property
    def by_parts(self) -> bool:
        return self.probe == "given" and self.name.startswith(PARTS)

    def in_parts(self) -> "Case":
        """Under poison, compiled code runs eagerly, and so calls its submodules."""
        return self if self.by_parts else replace(self, name=PARTS + self.name, poison="nan")

    @classmethod
    def parse(cls, text: str) -> "Case":
        """Without its manner, which its probe knows."""
        probe, _, name = text.partition("/")
        return cls(probe, name)


FIRST = Case("given", "0", own=True, conduct=None)
FIRSTS = (FIRST.id, "gradients/own")  # the cases of the first draw, forward and backward
RANDOM = Case("random", "own", own=True)  # a sample of calls on the first draw
FULL = Case("full", "0", own=True)  # the first draw at the given size, where that is too large for the other probes
VARIED = Case("full", "2")  # on a GPU, a draw at that size with other signs and scales


def spell_sizes(sizes: Mapping[str, int]) -> str:
    return ",".join(f"{name}={size}" for name, size in sizes.items())


def read_sizes(text: str) -> dict[str, int]:
    """Empty unless the whole text spells sizes."""
    pairs = [part.rpartition("=") for part in text.split(",")]
    return {name: int(size) for name, _, size in pairs} if all(n and s.isdecimal() for n, _, s in pairs) else {}
