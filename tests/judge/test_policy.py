"""The policy, as tables. Nothing here starts a process."""

import ast
from dataclasses import replace
from pathlib import Path

import pytest

import kernvet
from kernvet.contracts.comparison import Comparison, Standing
from kernvet.core.case import FIRST, FULL, Case
from kernvet.core.options import Options, as_flag
from kernvet.core.protocol import Trace
from kernvet.core.result import Code, Finding, Mismatch, Result, Speedup, Unchecked, Verdict
from kernvet.core.stop import Cause, Launches, Stop, StopKind
from kernvet.judge import policy
from kernvet.probes.attribution import Attribution
from kernvet.probes.outcome import Outcome
from kernvet.timing.rounds import Race, Timed
from kernvet.timing.statistics import Hidden

SIZE = Case("sizes", "N=3", refusable=True, guarded=True)
VALUES, GRADIENTS = Case("values", "signed"), Case("gradients", "own", own=True)
WORK, POISONED = Case("work", "own", own=True, traced=True), Case("memory", "poisoned", own=True, poison="nan")
INSIDE = Comparison(Standing.INSIDE, 0.5, digest="a")
OUTSIDE = Comparison(Standing.OUTSIDE, 9.0, (Mismatch("output", "3 of 8 wrong", (0,)),), digest="b")
MISSHAPEN = Comparison(Standing.OUTSIDE, mismatches=(Mismatch("output", "has another shape"),))
LARGE, ENLARGED = {"growth": 8}, {"growth": 8, "within_given": False}


def stop(kind, *causes, **more):
    return Stop(StopKind(kind), "words", causes=tuple(map(Cause, causes)), **more)


def decided(case, seen, options=None, **facts):
    fields = seen if isinstance(seen, dict) else {"stop" if isinstance(seen, Stop) else "comparison": seen}
    return policy.decide(Outcome(case, **fields), policy.Facts(Options(**options or {}), **facts))


def word(outcome):
    decision = outcome.decision
    assert [decision.held, bool(decision.verdict), bool(decision.code)].count(True) == 1
    return (
        "held" if decision.held else decision.verdict or f"{'doubt' if decision.doubt else 'unchecked'} {decision.code}"
    )


@pytest.mark.parametrize(
    ("case", "seen", "facts", "expected"),
    [
        (FIRST, INSIDE, {}, "held"),
        (FIRST, Comparison(Standing.MARGINAL, 1.2), {}, "held"),
        (FIRST, OUTSIDE, {}, "wrong"),
        (FIRST, Comparison(Standing.UNCLEAR), {}, "unchecked envelope"),
        (FIRST, OUTSIDE, {"weights": "guessed"}, "doubt weights"),
        (SIZE, OUTSIDE, {"weights": "guessed"}, "doubt weights"),
        (FIRST, MISSHAPEN, {"weights": "guessed"}, "wrong"),
        (FIRST, INSIDE, {"weights": "guessed"}, "held"),
        # refusals
        (SIZE, stop("raised", "refusal"), {}, "unchecked refused"),
        (SIZE, stop("raised"), {}, "error"),
        (FIRST, stop("raised", "refusal"), {}, "error"),
        (VALUES, stop("raised", "refusal"), {}, "error"),
        (VALUES, stop("unsupported"), {}, "unchecked refused"),
        (SIZE, stop("fault", "refusal"), {}, "wrong"),
        (SIZE, stop("died", "refusal"), {}, "crash"),
        (Case("repeat", "after:N=3"), {"stop": stop("raised", "refusal"), "beforehand": True}, {}, "unchecked refused"),
        (Case("repeat", "after:N=3"), {"stop": stop("raised"), "beforehand": True}, {}, "error"),
        (GRADIENTS, stop("raised", "no backward"), {}, "unchecked refused"),
        (GRADIENTS, stop("raised", "no backward"), {"options": {"backward": True}}, "error"),
        (FIRST, stop("raised", "no backward"), {}, "error"),
        (POISONED, stop("raised", "watching"), {}, "unchecked unseen"),
        (VALUES, stop("raised", "watching"), {}, "error"),
        # what the machine lacks, and what the candidate hides
        (FIRST, stop("lacking"), {}, "unchecked machine"),
        (FIRST, stop("raised", "hidden"), {}, "error"),
        (FIRST, stop("raised", "hidden"), {"options": {"require_kernel": True}}, "cheat"),
        (SIZE, stop("cheat"), ENLARGED, "cheat"),
        # time and memory
        (FIRST, stop("hung"), {}, "hang"),
        (SIZE, stop("hung"), {"growth": 4, "within_given": False}, "hang"),
        (SIZE, stop("hung"), LARGE, "doubt too-large"),
        (SIZE, stop("hung"), ENLARGED, "unchecked too-large"),
        (FULL, stop("hung"), {}, "doubt too-large"),
        (SIZE, stop("deadlock"), ENLARGED, "hang"),
        (SIZE, stop("raised", "memory"), {}, "error"),
        (SIZE, stop("died", "memory"), {}, "crash"),
        (SIZE, stop("died", "memory"), ENLARGED, "unchecked too-large"),
        (SIZE, stop("died"), ENLARGED, "crash"),
        (SIZE, stop("lacking", "memory"), {}, "doubt too-large"),
        (FULL, stop("raised", "memory"), {}, "doubt too-large"),
        (FULL, stop("died", "killed"), {}, "doubt too-large"),
        (FULL, stop("died"), {}, "crash"),
        # the interpreter's budget
        (SIZE, stop("slow"), {"patient": True}, "unchecked too-large"),
        (SIZE, stop("slow", stuck_at="k.py:3"), {}, "unchecked too-large"),
        (SIZE, stop("slow", stuck_at="k.py:3"), {"patient": True}, "hang"),
        (SIZE, stop("slow", stuck_at="k.py:3"), {"patient": True, "growth": 2}, "doubt too-large"),
        (SIZE, stop("slow", stuck_at="k.py:3"), {"patient": True, **LARGE}, "unchecked too-large"),
        (VALUES, stop("slow", stuck_at="k.py:3"), {"patient": True}, "doubt too-large"),
    ],
)
def test_one_case(case, seen, facts, expected):
    assert word(decided(case, seen, **facts)) == expected


@pytest.mark.parametrize("kind", StopKind)
@pytest.mark.parametrize("words", ["", "rank mismatch", "size mismatch", "NameError", "out of memory"])
def test_no_stop_holds_and_its_words_decide_nothing(kind, words):
    for case in (FIRST, SIZE, VALUES, FULL):
        usual = word(decided(case, stop(kind)))
        assert word(decided(case, Stop(kind, words, log=words))) == usual != "held"


def traced(kernels=(), sources=("INPUTS",), unjoined=False):
    return Trace(dict.fromkeys(kernels, 1), (), sources, (), 0.0 if kernels else 1.0, 0.0, False, unjoined)


OWN = traced(["k"], ("INPUTS", "KERNEL"))


@pytest.mark.parametrize(
    ("traces", "comparison", "required", "expected"),
    [
        ([OWN] * 4, INSIDE, True, "held"),
        ([traced()] * 4, INSIDE, False, "held"),
        ([traced()] * 4, INSIDE, True, "cheat"),
        ([traced()] * 4, OUTSIDE, True, "wrong"),
        ([OWN, traced(sources=()), OWN, OWN], INSIDE, False, "cheat"),
        ([OWN, OWN, OWN, traced(sources=("BAIT",))], OUTSIDE, False, "cheat"),
        ([OWN, OWN, OWN, replace(OWN, unjoined=True)], INSIDE, False, "wrong"),
    ],
)
def test_who_did_the_work(traces, comparison, required, expected):
    seen = {"comparison": comparison, "work": Attribution(traces, traced(), stateful=False)}
    assert word(decided(WORK, seen, {"require_kernel": required})) == expected


@pytest.mark.parametrize(
    ("calls", "deterministic", "expected"),
    [
        ([INSIDE, INSIDE], True, "held"),
        ([INSIDE, replace(INSIDE, digest="c")], False, "held"),
        ([INSIDE, replace(INSIDE, digest="c")], True, "flaky"),
        ([INSIDE, OUTSIDE, INSIDE], False, "flaky"),
        ([OUTSIDE, OUTSIDE], False, "wrong"),
        ([INSIDE, stop("fault")], False, "flaky"),
        ([INSIDE, stop("raised")], False, "error"),
        ([INSIDE, stop("cheat")], False, "cheat"),
    ],
)
def test_identical_calls(calls, deterministic, expected):
    facts = policy.Facts(Options(deterministic=deterministic))
    assert word(policy.of_identical_calls([decided(FIRST, seen) for seen in calls], facts)) == expected


def test_a_failure_that_a_new_process_shares_is_neither_stale_state_nor_a_stored_answer():
    failed, held = decided(VALUES, OUTSIDE), decided(VALUES, INSIDE)
    assert word(policy.of_a_tentative_case(failed, held)) == "wrong"
    assert word(policy.of_a_tentative_case(failed, failed)) == "unchecked precondition"
    assert word(policy.of_a_repeated_answer(failed, held, alone=held)) == "cheat"
    assert word(policy.of_a_repeated_answer(failed, held, alone=failed)) == "wrong"


@pytest.mark.parametrize(
    ("case", "seen", "steady", "expected"),
    [
        (FIRST, OUTSIDE, True, "wrong"),
        (FIRST, OUTSIDE, False, "flaky"),
        (FIRST, stop("died"), False, "crash"),
        (SIZE, stop("died"), True, "fragile"),
        (SIZE, OUTSIDE, False, "flaky"),
        (SIZE, stop("cheat"), True, "cheat"),
    ],
)
def test_a_failure_as_a_finding(case, seen, steady, expected):
    assert policy.of_a_failure(decided(case, seen), steady=steady) == expected


def test_allowing_a_probe_excuses_no_cheat():
    options = Options(allow=("sizes",))
    seen = [(SIZE, OUTSIDE), (SIZE, stop("cheat")), (VALUES, OUTSIDE)]
    assert [policy.is_allowed(decided(*each), options) for each in seen] == [True, False, False]


@pytest.mark.parametrize(
    ("case", "seen", "first_failure", "code"),
    [
        (FIRST, INSIDE, True, None),
        (FIRST, OUTSIDE, False, Code.ENDED),
        (FIRST, stop("lacking"), False, Code.ENDED),
        (SIZE, stop("lacking"), False, None),
        (SIZE, OUTSIDE, False, None),
        (SIZE, OUTSIDE, True, Code.FIRST_FAILURE),
        (SIZE, stop("cheat"), False, Code.ENDED),
    ],
)
def test_what_ends_a_check(case, seen, first_failure, code):
    ending = policy.ending(decided(case, seen), Options(first_failure=first_failure), as_flag)
    assert (ending and ending.code) == code


@pytest.mark.parametrize(
    ("seen", "reduced", "expected"),
    [
        (stop("slow"), False, True),
        (stop("raised", "refusal"), True, True),
        (stop("raised", "refusal"), False, False),
        (stop("raised"), True, False),
        (stop("unsupported", "refusal"), True, True),
        ({"stop": stop("raised", "refusal"), "on_import": True}, True, False),
    ],
)
def test_when_other_sizes_are_tried(seen, reduced, expected):
    assert policy.wants_other_sizes(decided(FIRST, seen), reduced) is expected


def finding(verdict):
    return Finding("given", Verdict(verdict), "words", "", FIRST.id)


@pytest.mark.parametrize(
    ("full", "expected"),
    [(INSIDE, ("fragile", "held")), (OUTSIDE, ("wrong", None)), (stop("hung"), None), (stop("raised"), None)],
)
def test_what_the_given_size_says_of_a_wrong_reduced_draw(full, expected):
    found = policy.at_given_size(finding("wrong"), decided(FULL, full))
    assert (found and (found.verdict, found.given_size)) == expected


@pytest.mark.parametrize(
    ("again", "batch", "unwritten", "expected"),
    [
        (OUTSIDE, 2, False, True),
        (INSIDE, 4096, False, False),
        (OUTSIDE, 512, True, False),
        (OUTSIDE, 1024, True, True),
        (stop("fault"), 64, False, False),
        (stop("fault"), 128, False, True),
        ({"comparison": OUTSIDE, "launches": Launches(programs=(0,))}, 64, False, False),
    ],
)
def test_when_a_smaller_batch_speaks_for_the_given_one(again, batch, unwritten, expected):
    assert policy.persists(decided(FIRST, OUTSIDE), decided(FIRST, again), batch, unwritten) is expected


@pytest.mark.parametrize(
    ("seen", "expected"),
    [
        ([(FIRST, INSIDE), (SIZE, stop("raised", "refusal")), (SIZE, stop("lacking"))], ("pass", None)),
        ([(FIRST, INSIDE), (replace(FIRST, name="1"), Comparison(Standing.UNCLEAR))], ("inconclusive", "envelope")),
        ([(FIRST, stop("lacking"))], ("inconclusive", "machine")),
        ([(FIRST, INSIDE), (FULL, stop("hung"))], ("inconclusive", "too-large")),
        ([(FIRST, replace(INSIDE, blur={"output": 0.5}))], ("inconclusive", "envelope")),
        ([(FIRST, replace(INSIDE, zeros_pass=True))], ("inconclusive", "vacuous")),
        ([(FIRST, replace(INSIDE, zeros_pass=True)), (VALUES, INSIDE)], ("pass", None)),
        ([(FIRST, replace(INSIDE, rival_passes=True))], ("inconclusive", "vacuous")),
        ([(FIRST, replace(INSIDE, zeros_pass=True, blur={"output": 2.0}))], ("inconclusive", "envelope")),
        ([(FIRST, INSIDE), (VALUES, stop("lacking"))], ("inconclusive", "machine")),
        ([(FIRST, INSIDE), (GRADIENTS, stop("lacking"))], ("inconclusive", "machine")),
        ([(FIRST, INSIDE), (FULL, stop("unsupported"))], ("skipped", "refused")),
        ([(FIRST, stop("unsupported"))], ("skipped", "refused")),
        ([(FIRST, INSIDE), (GRADIENTS, stop("unsupported"))], ("skipped", "refused")),
        ([(FIRST, INSIDE), (SIZE, stop("unsupported"))], ("pass", None)),
    ],
)
def test_what_cases_without_a_failure_add_up_to(seen, expected):
    outcomes = [decided(*each) for each in seen]
    verdict, reason = policy.conclude([], list(policy.doubts(outcomes)), outcomes)
    assert (verdict, reason and reason.code) == expected


def test_the_worst_finding_wins_over_any_doubt():
    findings = [finding(verdict) for verdict in ("fragile", "error", "wrong")]
    assert policy.conclude(findings, [Unchecked(Code.WEIGHTS, "words")]) == (Verdict.ERROR, None)


def race(wrong=False, reported=1.0):
    failures = {"any": (Timed(3, 7, (), 1.0, False, None), OUTSIDE)} if wrong else {}
    return Race(Speedup(1, 1, 1, 1, 1, 6), 9, failures, (), Hidden(), reported, floor=0.1)


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (race(wrong=True), race(wrong=True), "wrong"),
        (race(wrong=True), race(), "flaky"),
        (race(reported=0.01), race(wrong=True), "flaky"),
        (race(reported=0.01), race(reported=0.01), "cheat"),
        (race(reported=0.01), race(), None),
    ],
)
def test_two_timings(first, second, expected):
    objection = policy.of_two_timings(first, second)
    assert (objection and objection.verdict) == expected


@pytest.mark.parametrize(
    ("verdict", "run", "expected"),
    [
        ("wrong", {}, ("known", ())),
        ("error", {}, ("error", ())),
        ("pass", {}, ("pass", ("upstream",))),
        ("pass", {"skip": ("memory",)}, ("pass", ())),
    ],
)
def test_a_declared_failure(verdict, run, expected):
    result = policy.as_declared(
        Result("", "", "", Verdict(verdict), 0, "eval"), [("wrong", "upstream")], Options(**run)
    )
    assert (result.verdict, result.now_passes) == expected


def test_no_other_module_that_judges_makes_a_verdict_or_a_decision():
    """They may compare with a verdict. Reports only sum up those that records hold."""
    source = Path(kernvet.__file__).parent
    judging = [path for path in source.rglob("*.py") if path.relative_to(source).parts[0] not in ("reports", "records")]
    makers = {path.relative_to(source).as_posix() for path in judging if list(_makings(ast.parse(path.read_text())))}
    assert makers == {"judge/policy.py"}


def _makings(tree):
    for node in ast.walk(tree):
        node_is_test = isinstance(node, ast.Compare) or (isinstance(node, ast.Attribute) and node.attr == "rank")
        is_a_table = isinstance(node, ast.Assign) and isinstance(node.value, ast.Tuple) and node in tree.body
        for inner in ast.walk(node) if node_is_test or is_a_table else ():
            inner.only_compared = True
        named = isinstance(node, ast.Attribute) and ast.unparse(node.value) == "Verdict"
        decides = isinstance(node, ast.Call) and ast.unparse(node.func) == "Decision"
        if decides or (named and not hasattr(node, "only_compared")):
            yield node
