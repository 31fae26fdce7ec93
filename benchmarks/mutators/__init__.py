"""The mechanical faults, a file for each class."""

from mutators.bounds import bounds
from mutators.constants import constants
from mutators.dtypes import dtypes
from mutators.masks import masks
from mutators.operators import operators
from mutators.strides import strides

MUTATORS = {mutator.__name__: mutator for mutator in (masks, bounds, constants, operators, dtypes, strides)}
