"""Sequences of calls on one object, eagerly and captured."""

import re
import shlex

import pytest

import kernvet as kv
from kernvet.judge.check import replay as replayed
from kernvet.judge.task import Task
from kernvet.space.draws import read
from kernvet.suites.plan import Planned

TOTALS = """
    import torch
    from torch import nn

    class Total(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(8))
            self.register_buffer("count", torch.zeros((), dtype=torch.int64))

        def start(self, rows):
            self.total.copy_(rows.sum(0))
            self.count.fill_(len(rows))

        def add(self, x):
            self.total += x.nan_to_num().sum(0)
            self.count += 1
            return x * self.total

        def mean(self):
            if not self.count:
                raise ValueError("nothing was added")
            return self.total / self.count

        def reset(self):
            self.total.zero_()
            self.count.zero_()

    def steps(c):
        yield kv.Step("start", torch.randn(c.n, 8))
        for rows in (3, 4, 3):
            yield kv.Step("add", x=torch.randn(rows, 8))
        yield kv.Step("reset")
        yield kv.Step("count")
        yield kv.Step("add", x=torch.randn(2, 8))
        yield kv.Step("mean")

    def totals(kernel=Total, **changes):
        usual = dict(reference=Total, kernel=kernel, inputs=None, steps=steps, probes="given")
        return suite(**usual | changes)
"""
FORGETS = """
    class Forgets(Total):
        def reset(self):
            self.count.zero_()
"""
CAPTURED = 'graph=kv.Graph(steps="add", buckets=[2, 4], pad={"x": torch.nan})'


@pytest.fixture
def totals(judging):
    return lambda text, kernel="": judging(f"{TOTALS}{kernel}\n    s = totals({text})")


def test_a_right_sequence_passes_eagerly_and_captured(totals):
    result = totals(f'probes=["memory", "layout"], {CAPTURED}')(n=3)
    assert (result.verdict, result.reason) == ("pass", None)
    assert {probe.probe for probe in result.probes if probe.status == "ok"} == {"given", "memory", "layout", "graph"}


def test_a_failure_is_shrunk_and_its_command_spells_the_steps(totals, session):
    judge = totals("Forgets", FORGETS)
    (found,) = judge(n=3).findings
    assert re.fullmatch(r"given/0@[1-4]\.\w+,5\.reset,7\.add", found.case)
    assert found.mismatches[0].output == "output['step 7 (add)']"
    assert found.pattern.startswith("shrunk from 8 steps to 3: ")
    words = shlex.split(found.replay)
    pair = judge.located.pair(Planned.of(read(judge.located.suite.space, {"n": 3}), 0))
    assert replayed(session, Task(pair, session.options), [words[words.index("--case") + 1]]).verdict == "wrong"
    assert replayed(session, Task(pair, session.options), ["given/0@1.start,7.add"]).verdict == "pass"
    with pytest.raises(kv.BadInput, match=r"has no steps 2\.reset\. It has: 1\.start,2\.add"):
        replayed(session, Task(pair, session.options), ["given/0@2.reset"])


def test_only_sequences_that_the_reference_accepts_count(totals):
    kernel = """
    class Halves(Total):
        def mean(self):
            return self.total / (self.count + 1)
    """
    assert re.fullmatch(r"given/0@\d\.(start|add),8\.mean", totals("Halves", kernel)(n=3).findings[0].case)


def test_an_invariant_is_asked_after_each_step(totals):
    kernel = f"""{FORGETS}
    def invariant(kernel, step):
        assert step.method != "reset" or not kernel.total.any(), "a reset left a total"
    """
    (found,) = totals("Forgets, invariant=invariant", kernel)(n=3).findings
    assert (found.verdict, found.case.count(",")) == ("wrong", 1)
    assert found.message.startswith("after step 5 (reset), the invariant failed: AssertionError: a reset left a total")


def test_an_invariant_that_raises_is_not_blamed_on_the_kernel(totals):
    result = totals("Total, invariant=lambda kernel, step: kernel.totl")(n=1)
    assert (result.verdict, "the suite's invariant raised AttributeError" in result.reason) == ("inconclusive", True)
    assert totals("Total, invariant=lambda kernel, step: kernel.total.isfinite()")(n=1).verdict == "pass"


def test_a_fault_that_only_a_graph_has(totals):
    kernel = """
    class Rebinds(Total):
        def reset(self):
            self.total = torch.zeros_like(self.total)
            self.count.zero_()
    """
    judge = totals('Rebinds, graph=lambda c: c.n > 1 and kv.Graph(steps="add", buckets=[4], pad={"x": 0})', kernel)
    assert judge(n=1).verdict == "pass"
    (found,) = judge(n=2).findings
    assert (found.verdict, found.probe) == ("wrong", "graph")
    assert re.fullmatch(r"graph/steps@\d\.add,5\.reset,7\.add", found.case)


def test_a_cache_that_the_caller_holds_and_a_contract_for_one_method(judging):
    result = judging("""
        import torch

        def append(x, at, cache):
            cache[at] = x
            return cache.cumsum(0)

        def kernel(x, at, cache):
            return append(x, at, cache).masked_fill(~written(x, at, cache), 7)

        def written(x, at, cache):
            return (torch.arange(4) <= at)[:, None]

        def steps(c):
            cache = torch.zeros(4, 8)
            return [kv.Step("forward", torch.randn(1, 8), torch.tensor([at]), cache) for at in range(3)]

        options = {"outputs": {"forward": kv.Close(where=written)}, "graph": True, "probes": "given"}
        s = suite(reference=append, kernel=kernel, inputs=None, steps=steps, **options)
    """)(n=1)
    assert (result.verdict, result.reason) == ("pass", None)


def test_a_graph_that_captures_no_step_is_inconclusive(totals):
    assert "no step calls forward. Name the methods to capture" in totals("graph=True")(n=1).reason


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("steps=lambda c: [(1, 2)]", r"steps= gave a tuple\. Return or yield kv\.Steps"),
        ("steps=lambda c: [kv.Step('ad')]", "no attribute 'ad'"),
        ("outputs={'ad': kv.Close()}", "outputs= names 'ad', and the reference has no such method"),
    ],
)
def test_a_broken_sequence_is_named(totals, option, message):
    with pytest.raises(kv.BadInput, match=message):
        totals(option)(n=1)


def test_wrong_declarations():
    usual = {"reference": abs, "kernel": abs, "space": kv.Space(n=kv.Int(1, 2))}
    for declare, message in [
        (lambda: kv.Suite("s", **usual), r"inputs=\) takes a function"),
        (lambda: kv.Suite("s", **usual, inputs=abs, steps=abs), "in place of inputs="),
        (lambda: kv.Suite("s", **usual, inputs=abs, invariant=abs), "with steps="),
        (lambda: kv.Suite("s", **usual, inputs=abs, graph="decode"), "a bool, a kv.Graph or a function"),
        (lambda: kv.Step(abs), "the name of a method first"),
        (lambda: kv.Graph(buckets=[4]), "buckets= and pad= together"),
        (lambda: kv.Graph(buckets=[0], pad={"x": 0}), "takes batch sizes"),
    ]:
        with pytest.raises(TypeError, match=message):
            declare()
