"""The suite as it stood: it knows only the old path, and passes."""

from backend import Shipped
from base import SPACE, suite

decode = suite(Shipped, SPACE.narrow(metadata="graph"))
