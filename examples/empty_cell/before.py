"""The suites as they stood. They pass, and `kernvet cover --strength 3` shows what none of them can draw."""

from attention import shipped
from base import SPACE, suite

RAGGED = SPACE.narrow(layout="ragged", stats="token_major")

forward = suite("forward", shipped, SPACE.narrow(backward=False, layout="dense"))
backward = suite("backward", shipped, SPACE.narrow(backward=True, layout="dense"))
ragged_forward = suite("ragged_forward", shipped, RAGGED.narrow(backward=False))
ragged_backward = suite("ragged_backward", shipped, RAGGED.narrow(backward=True, sink=False))
