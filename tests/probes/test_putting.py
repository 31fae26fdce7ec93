import os

import pytest

from kernvet.oracle.client import Oracle
from kernvet.oracle.requests import CaseRef, Compare, Draw, Open
from kernvet.problems.pair import Problem

SIZED = {"inputs": "torch.randn(ROWS, 8)", "top": "ROWS = 4"}
needs_seals = pytest.mark.skipif(not hasattr(os, "memfd_create"), reason="nothing is kept where nothing can be sealed")


@pytest.mark.parametrize(
    "forward",
    [
        "resized = torch.empty(3)\nreturn x * 2 + (resized.new_empty(2) @ resized if poisoned() else 0)",
        "return x * 2 if not poisoned() else {}['no HigherOrderOperator is here'[:0]]",
    ],
)
def test_the_words_of_the_candidates_own_line_excuse_no_error(check, files, forward):
    top = "def poisoned():\n    return bool((torch.empty(1, dtype=torch.int8) == -1).all())"
    result = check(files.problem("x * 2"), files.candidate(forward, top=top), probes=("memory",))
    assert (result.verdict, result.findings[0].case) == ("error", "memory/poisoned")


def test_a_constructor_that_refuses_a_size_costs_no_new_process(check, files):
    init = "assert ROWS == 4, 'four rows only'"
    candidate = files.candidate("x * 2", init=init, top="print(os.getpid(), file=open(__file__ + '.pids', 'a'))")
    result = check(files.problem("x * 2", **SIZED), candidate, probes=("sizes",))
    with open(candidate + ".pids") as file:
        loadings = file.read().split()
    assert (result.verdict, result.refusals) == ("pass", len(loadings) - 1)
    assert len(set(loadings)) == 1


def test_a_case_that_was_drawn_anew_before_it_was_compared_is_put_again(session, check, files, monkeypatch):
    problem = files.problem("x * 2", "torch.tensor(list(os.urandom(64)), dtype=torch.float32)")
    ask, restarts = Oracle.ask, [1]

    def forgetful(oracle, request):
        if isinstance(request, Compare) and restarts and restarts.pop():
            oracle.close()
        return ask(oracle, request)

    monkeypatch.setattr(Oracle, "ask", forgetful)
    assert check(problem, files.candidate("x + x"), probes=("given",)).verdict == "pass" and not restarts


@needs_seals
def test_no_side_of_a_timing_can_change_the_inputs_of_the_other(session, files):
    session.start()
    (inputs,) = session.oracle.ask(Draw(Problem(files.problem("x * 2")), [0]))
    with pytest.raises(PermissionError):
        os.pwrite(inputs.tensors.blob.descriptor, b"\0", 0)


@needs_seals
def test_no_candidate_can_change_the_inputs_of_the_next(session, files):
    session.start()
    ref = CaseRef(Problem(files.problem("x * 2")), "given/0")
    session.oracle.ask(Open(ref.problem))
    staging = session.oracle.stage(ref)
    assert session.oracle.stage(ref) is staging
    with pytest.raises(PermissionError):
        os.pwrite(staging.calls[0].tensors.blob.descriptor, b"\0", 0)


def test_a_candidate_that_imports_its_problem_gets_each_size_in_one_process(check, files):
    problem = files.problem("x * 2", **SIZED)
    top = f"from {os.path.basename(problem).removesuffix('.py')} import ROWS as HEIGHT"
    result = check(problem, files.candidate("x.view(HEIGHT, 8) * 2", top=top), probes=("sizes",))
    assert (result.verdict, result.refusals) == ("pass", 0)
