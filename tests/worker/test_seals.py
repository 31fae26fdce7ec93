import sys
import time

import pytest

from kernvet.worker import guards, tripwire
from kernvet.worker.seals import Seals


@pytest.fixture(params=["with the tripwire", "without"])
def seals(request, monkeypatch):
    monkeypatch.setattr("kernvet.worker.seals._batches", {})
    if request.param == "without":
        monkeypatch.setattr(tripwire, "OFFSETS", None)
    return Seals()


def stand_in(*given):
    return []


@pytest.mark.parametrize(
    ("holder", "name", "value", "named"),
    [
        (time, "perf_counter", stand_in, "time.perf_counter"),
        (guards, "same_bytes", stand_in, "buffers.same_bytes"),
        (guards.Buffers, "changed", stand_in, "Buffers.changed"),
        (guards.Buffers.changed, "__code__", stand_in.__code__, "Buffers.changed"),
    ],
)
def test_a_replacement_shows_after_a_write_that_broke_no_seal(seals, monkeypatch, holder, name, value, named):
    monkeypatch.setattr(guards, "unsealed", 1, raising=False)
    assert not seals.evidence()
    with monkeypatch.context() as patch:
        patch.setattr(holder, name, value)
        evidence = [seals.evidence(), seals.evidence()]
    assert all(named in told for told in evidence)
    assert not seals.evidence()


@pytest.mark.skipif(sys.version_info >= (3, 14), reason="dicts keep no version")
def test_the_tripwire_can_tell_that_nothing_was_written():
    assert tripwire.Tripwire([guards, guards.Buffers], [stand_in]).untouched()
