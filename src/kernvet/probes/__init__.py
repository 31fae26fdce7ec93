"""The questions put to a candidate. A new probe is one file, and one line here."""

from kernvet.probes.given import Given
from kernvet.probes.gradients import Gradients
from kernvet.probes.graph import Graph
from kernvet.probes.interpreted import Autotune, Compile, Races
from kernvet.probes.layout import Layout
from kernvet.probes.limits import Limits
from kernvet.probes.memo import Memo
from kernvet.probes.memory import Memory
from kernvet.probes.probe import Probe
from kernvet.probes.random import Random
from kernvet.probes.repeat import Repeat
from kernvet.probes.sizes import Sizes
from kernvet.probes.values import Nonfinite, Ties, Values
from kernvet.probes.weights import Weights
from kernvet.probes.work import Work

# Those that can fail on the problem's own inputs come first, since such a failure ends the check.
PROBES: tuple[Probe, ...] = (
    Given(),
    Random(),
    Memory(),
    Work(),
    Memo(),
    Repeat(),
    Compile(),
    Races(),
    Autotune(),
    Gradients(),
    Graph(),
    Values(),
    Weights(),
    Ties(),
    Layout(),
    Sizes(),
    Nonfinite(),
    Limits(),
)
NAMES = (*(probe.name for probe in PROBES), "timing", "full")
OF_FILES = ("memo", "work", "timing", "full")  # for a candidate file only: a suite or a call is the user's own code
