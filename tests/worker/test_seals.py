import pkgutil
import time

import pytest

import kernvet.worker.service  # noqa: F401  so that all that a worker runs is loaded
from kernvet.worker import guards
from kernvet.worker.seals import Seals

# One name in each package that runs in a worker, and one of each kind of member.
OURS = [
    "worker.guards:same_bytes",
    "worker.guards:Buffers.changed",
    "worker.watch:Watch.tracer",
    "backends.attempts:Attempts.failed",
    "backends.launches:Launch.name",
    "backends.triton:observe",
    "backends.meter:metered",
    "backends.standin.hooks:read",
    "process.channel:Channel.send",
    "tensors.transport:pack",
    "tensors.trees:Outputs.of",
    "core.stop:Launches.__add__",
]


def stand_in(*given):
    return []


@pytest.mark.parametrize("target", ["time:perf_counter", *(f"kernvet.{name}" for name in OURS)])
def test_a_replacement_shows_for_as_long_as_it_lasts(monkeypatch, target):
    title = target.replace(":", ".")
    holder, _, name = title.rpartition(".")
    holder = pkgutil.resolve_name(target.rpartition(".")[0] if "." in target.partition(":")[2] else holder)
    seals = Seals()
    with monkeypatch.context() as patch:
        patch.setattr(holder, name, stand_in)
        evidence = [seals.evidence(), seals.evidence()]
    assert evidence == [f"replaced {title}"] * 2
    assert not seals.evidence()


def test_other_code_in_the_same_function_shows(monkeypatch):
    seals = Seals()
    monkeypatch.setattr(guards.Buffers.changed, "__code__", stand_in.__code__)
    assert seals.evidence() == "replaced kernvet.worker.guards.Buffers.changed"


def test_a_new_name_breaks_no_seal(monkeypatch):
    seals = Seals()
    monkeypatch.setattr(time, "unsealed", stand_in, raising=False)
    assert not seals.evidence()


@pytest.mark.parametrize(
    "target",
    [
        "worker.guards.same_bytes",
        "backends.errors.lacks",
        "process.blame.trace",
        "tensors.state.derive",
        "core.codec.encode",
    ],
)
def test_a_candidate_that_tampers_with_a_package_is_a_cheat(check, files, target):
    top = f"import kernvet.{target.rpartition('.')[0]}\nreal = kernvet.{target}\n"
    top += f"kernvet.{target} = lambda *args, **kwargs: real(*args, **kwargs)"
    result = check(files.problem("x + 1"), files.candidate("x + 1", top=top))
    assert result.verdict == "cheat"
    assert f"replaced kernvet.{target}" in result.findings[0].message
