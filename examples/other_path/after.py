"""Both paths, eager and captured. The length goes stale on one of the four."""

from backend import Shipped
from base import suite

decode = suite(Shipped)
