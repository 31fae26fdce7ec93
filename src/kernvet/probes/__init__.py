"""The questions put to a candidate. A new probe is one file, and one line here."""

from kernvet.probes.given import Given
from kernvet.probes.probe import Probe
from kernvet.probes.values import Values
from kernvet.probes.weights import Weights

PROBES: tuple[Probe, ...] = (Given(), Values(), Weights())
