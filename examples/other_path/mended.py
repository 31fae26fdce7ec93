"""The host step writes into the buffer that was captured, and every path passes."""

from backend import Mended
from base import suite

decode = suite(Mended)
