"""A device that is out of memory for a while must hide no failure, then or later."""

from types import SimpleNamespace

import pytest
import torch

from kernvet.core.stop import Launches
from kernvet.oracle.staged import Unusable
from kernvet.oracle.store import Keep
from kernvet.worker.watch import describe

STARVED = """
def starve(now):
    if now and os.path.exists({full!r}):
        raise torch.OutOfMemoryError("CUDA out of memory")
"""


def test_a_case_that_had_no_room_is_put_to_the_next_candidate(check, files, tmp_path):
    (full := tmp_path / "full").touch()
    problem = files.problem("starve(x.abs().max() > 6)\nreturn x * 2", top=STARVED.format(full=str(full)))
    check(problem, files.candidate("x + x"), probes=("values",))
    full.unlink()
    assert check(problem, files.candidate("x.clamp(-6, 6) * 2"), probes=("values",)).verdict == "fragile"


def test_a_refusal_for_want_of_memory_is_not_kept():
    def make():
        try:
            raise torch.OutOfMemoryError
        except RuntimeError:
            raise Unusable("the reference's backward raises") from None

    with pytest.raises(torch.OutOfMemoryError):
        Keep().get("problem", "case", make)


def test_a_failure_stands_if_there_is_no_room_to_diagnose_it(check, files):
    top = """
    from kernvet.oracle import expected

    def starved(*given):
        raise torch.OutOfMemoryError("CUDA out of memory")

    expected.fit = starved
    """
    assert check(files.problem("x * 2", top=top), files.candidate("x * 3"), probes=("given",)).verdict == "wrong"


@pytest.mark.parametrize(("failed", "kind"), [(True, "fault"), (False, "lacking")])
def test_a_failed_device_is_a_fault_whatever_cublas_says(failed, kind):
    error = RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`")
    assert describe(error, "kernel.py", SimpleNamespace(has_failed=lambda: failed), Launches()).kind == kind
