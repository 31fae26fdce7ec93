"""The whole space, against the mended kernel. It passes."""

import attention
from base import SPACE, suite

everything = suite("attention", attention.mended, SPACE)
