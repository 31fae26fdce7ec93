"""The backward suite, now with the layout as a knob. No other draw moves, and it finds both faults."""

from attention import shipped
from base import SPACE, suite

backward = suite("backward", shipped, SPACE.narrow(backward=True))
