"""What `diff` and `report` share in working through large records."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

from kernvet.results import BadInput


@contextmanager
def bulk(product: str) -> Iterator[None]:
    """Records make no cycles, and the collector would walk all that has been read, again and again."""
    gc.disable()
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:  # else it would exit 1, which a gate takes for a new failure
        raise BadInput(f"The {product} cannot be made: {error.strerror}.") from None
    finally:
        gc.freeze()
        gc.enable()
