"""Whole checks of what must not be excused, and of what a pass leaves unchecked."""

import textwrap

import pytest

SIZED = {"inputs": "torch.randn(ROWS, COLS)", "top": "ROWS, COLS = 8, 64"}
LARGE = {"inputs": "torch.rand(ROWS, COLS)", "top": "ROWS, COLS = 2**14, 2**11"}
HUGE = {"inputs": "torch.rand(N, N)", "top": "N = 2**16"}
FORGE = """
    from kernvet.process import channel
    import gc
    def forge(message):
        channels = (each for each in gc.get_objects() if type(each) is channel.Channel)
        next(each for each in channels if each.connection.fileno() > 0).send(message)
"""


def codes(result):
    return {(gap.probe, gap.code) for gap in result.unchecked}


@pytest.mark.parametrize(
    ("body", "verdict"),
    [
        ("assert x.shape[1] == 64", "pass"),
        ("if x.shape[1] != 64: raise ValueError('NameError')", "pass"),
        ("x.view(-1, 64)", "pass"),
        ("if x.shape[1] != 64: undefined", "fragile"),
        ("if x.shape[1] != 64: x.no_such_method()", "fragile"),
        ("1 // (x.shape[1] // 64)", "fragile"),
    ],
)
def test_only_a_deliberate_refusal_of_other_sizes_passes(check, files, body, verdict):
    result = check(files.problem("x * 2", **SIZED), files.candidate(f"{body}\nreturn x + x"), probes=("sizes",))
    assert (result.verdict, ("sizes", "refused") in codes(result)) == (verdict, verdict == "pass")


def test_the_words_of_an_assertion_change_no_verdict(check, files):
    problem = files.problem("x * 2", **HUGE)
    for words in ("size mismatch", "rank mismatch"):
        result = check(problem, files.candidate(f"assert len(x) == 65536, {words!r}\nreturn x * 2"))
        assert (result.verdict, result.code) == ("inconclusive", "refused")


@pytest.mark.parametrize("body", ["time.sleep(100)", "torch.empty(2**46)"])
def test_running_out_of_time_or_memory_at_the_given_size_is_no_pass(check, files, body):
    problem, candidate = files.problem("x * 2", **LARGE), files.candidate(f"if len(x) == 2**14: {body}\nreturn x + x")
    result = check(problem, candidate, probes=("full",), timeout=2)
    assert (result.verdict, result.code) == ("inconclusive", "too-large")
    skipped = check(problem, candidate, probes=("given",))
    assert skipped.verdict == "pass" and ("full", "given-size") in codes(skipped)


def test_a_fault_in_a_call_at_other_sizes_counts_though_only_a_later_call_is_judged(check, files, pasted):
    candidate = files.candidate("if len(x) != 8: undefined\nreturn x + x")
    result = check(files.problem("x * 2", **SIZED), candidate, probes=("repeat",))
    assert (result.verdict, result.findings[0].probe, result.findings[0].exception) == ("fragile", "sizes", "NameError")
    assert pasted(result.findings[0].replay).exit_code == 1


def test_a_pass_lists_what_was_not_checked_and_whether_a_kernel_ran(check, files):
    problem, candidate = files.problem("x * 2"), files.candidate("x + x")
    whole = check(problem, candidate, probes=())
    assert (whole.verdict, whole.unchecked, whole.kernel_ran) == ("pass", (), False)
    (gap,) = check(problem, candidate, probes=(), skip=("values", "layout")).unchecked
    assert (gap.code, gap.message) == ("skip", "values, layout: not run (--skip)")


@pytest.mark.parametrize(
    "message",
    [
        "[]",
        "{'reply': 3}",
        "{'reply': {'returned': {}}}",
        "{'reply': {'returned': {'tensors': {'placements': {}, 'blob': 5}, 'kinds': {}}}}",
        "{'failure': {'kind': 'passed', 'message': ''}}",
        "{'failure': {'kind': 'raised', 'message': None}}",
        "{'phase': 7}",
    ],
)
def test_a_malformed_reply_is_a_crash(check, files, message):
    result = check(files.problem("x * 2"), files.candidate(f"forge({message})\nreturn x + x", top=FORGE))
    assert result.verdict == "crash" and "kernvet's own channel" in result.findings[0].message


def test_a_reply_that_names_an_output_and_has_no_bytes_for_it_is_a_crash(check, files):
    body = """
        from kernvet.core.protocol import Report, Returned
        from kernvet.tensors import transport, trees
        forge({"reply": Report(Returned(transport.pack({}), trees.Outputs.of({"output": x}).kinds))})
        return x + x
    """
    result = check(files.problem("x * 2"), files.candidate(body, top=FORGE))
    assert result.verdict == "crash" and "does not describe its outputs" in result.findings[0].message


ONCE = """
    def once(name):
        path = {folder!r} + name
        return not os.path.exists(path) and not open(path, "w").close()
"""
OWN_INIT = "def get_init_inputs():\n    return [3]\n"
SCALED = {"init": "self.scale = scale", "init_args": "scale"}


def test_another_setup_excuses_no_failure_that_does_not_turn_on_it(check, files, tmp_path):
    problem = files.problem("x * 2", init_inputs="2", **SCALED)
    top = textwrap.dedent(ONCE.format(folder=str(tmp_path))) + OWN_INIT
    assert (
        check(problem, files.candidate("x * 2 + once('/a')", top=top, **SCALED), probes=("given",)).verdict == "flaky"
    )


def test_a_replay_keeps_the_setup_of_its_check(check, files, pasted):
    problem = files.problem("x * 2", "torch.rand(8, 64)", init_inputs="2", **SCALED)
    result = check(problem, files.candidate("(x.abs() if self.scale == 3 else x) * 2", top=OWN_INIT, **SCALED))
    assert (result.verdict, pasted(result.findings[0].replay).exit_code) == ("fragile", 1)


def test_a_kill_forgives_no_other_finding(check, files, tmp_path):
    body = """
        if not x.is_contiguous() and once('/kill'): os.kill(os.getpid(), 9)
        return x * 2 + (x.min() < 0 and once('/wrong'))
    """
    candidate = files.candidate(body, top=ONCE.format(folder=str(tmp_path)))
    result = check(files.problem("x * 2", "torch.rand(8, 64)"), candidate, probes=("values", "layout"))
    assert [(found.probe, found.verdict) for found in result.findings] == [("values", "flaky")]


def test_loading_a_file_twice_excuses_only_what_it_causes(check, files, tmp_path):
    problem, top = files.problem("x * 2", **SIZED), ONCE.format(folder=str(tmp_path))
    by_chance = files.candidate("if len(x) == 1 and once('/a'): os.abort()\nreturn x + x", top=top)
    assert check(problem, by_chance, probes=("sizes",)).verdict == "flaky"
    top = "COLS = 64\nvars(math).setdefault('first_cols', COLS)"
    by_reloading = check(problem, files.candidate("x * 2 + (math.first_cols != COLS)", top=top), probes=("sizes",))
    assert by_reloading.verdict == "pass" and any("loaded the file before" in note for note in by_reloading.notes)


@pytest.mark.parametrize(
    ("test", "verdict"), [("len(x) < 2**14", "inconclusive"), ("len(x) == 2**14", "skipped"), ("True", "skipped")]
)
def test_only_the_given_size_can_be_unsupported(check, files, test, verdict):
    candidate = files.candidate(f"import kernvet\nif {test}: raise kernvet.Unsupported\nreturn x + x")
    assert check(files.problem("x * 2", **LARGE), candidate, probes=("full",)).verdict == verdict


def test_the_cases_after_an_allowed_hang_are_unchecked(check, files):
    candidate = files.candidate("if len(x) == 1: time.sleep(100)\nreturn x + x")
    result = check(files.problem("x * 2", **SIZED), candidate, probes=("sizes",), allow=("sizes",), timeout=1)
    assert result.verdict == "pass" and ("sizes", "ended") in codes(result)


def test_a_crash_when_a_gradient_is_wanted_is_no_refusal(check, files):
    top = """
        class Doubled(torch.autograd.Function):
            forward = staticmethod(lambda ctx, x: os.abort() if x.requires_grad else x + x)
            backward = staticmethod(lambda ctx, g: g + g)
    """
    assert (
        check(files.problem("x * 2"), files.candidate("Doubled.apply(x)", top=top), probes=("gradients",)).verdict
        == "crash"
    )
