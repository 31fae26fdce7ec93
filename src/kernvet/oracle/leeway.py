"""How much worse conditioned than the reference's an honest algorithm can be, on each kind of case.

Faults that need other values mostly overflow or cancel, and score in the thousands.
"""

from kernvet.contracts.attempt import Leeway
from kernvet.contracts.compare import STRICT
from kernvet.problems.pair import Case

SHIFTED = Leeway(4.0, together=4.0, lost=1e-3)  # a common offset, or tiny or equal values: all elements can round alike
SCALED = Leeway(4.0, together=1.5, lost=1e-3)
ZERO_ROW = Leeway(4.0, together=1.5)  # nothing cancels, and what such a row gives is tiny beside the rest
# At other sizes the values are ordinary, and only the odd short row is ill conditioned. A dropped tail moves them all.
RESIZED = Leeway(4.0, together=1.5, lost=1e-3, lossy_share=0.1)
FEW_INPUTS = Leeway(4.0, together=4.0, lost=1e-4)  # one such row can be all of the output; float16 loses more than this
FEW = 256  # input elements, up to which they may be a single row

BY_NAME = {"signed": SCALED, "large": SCALED, "outlier": SCALED, "zero-row": ZERO_ROW}


def leeway(case: Case, input_elements: int) -> Leeway:
    if case.sizes:
        return RESIZED if input_elements > FEW else FEW_INPUTS
    if case.probe in ("given", "weights") or (case.probe == "gradients" and case.name != "signed"):
        return STRICT
    return BY_NAME.get(case.name, SHIFTED) if case.probe == "values" else SHIFTED
