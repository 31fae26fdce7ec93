"""The price list of counted work, in ticks. A tick is about a nanosecond on one server core."""

TICKS_PER_UNIT = 1e9

LAUNCH = 250_000  # binding and converting the arguments
PROGRAM = 5_000
ITERATION = 4_000  # of any loop
SWITCH = 60_000  # suspending a program and waking another
QUICK_OP = 9_000  # an operation that goes straight to numpy
CHECKED_OP = 30_000  # an operation that goes through Triton's type checks
ACCESS = 30_000  # a load, store or atomic, with its bounds check
DOT = 100_000

ELEMENT = 1  # of an operation's result
ACCESSED_ELEMENT = 8
ATOMIC_ELEMENT = 40
CONVERTED_ELEMENT = 8  # to or from a format that numpy lacks
SPECIAL_ELEMENT = 10  # of a libdevice function
PRODUCTS_PER_TICK = 10  # of a tl.dot
