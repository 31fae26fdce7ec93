"""The decode example: a length goes stale on one path of a flag, and only in a graph."""

import itertools
import json
import shlex

import pytest

from kernvet.core.case import Case
from kernvet.judge.check import replay as replayed
from kernvet.judge.task import Task
from kernvet.space.draws import read
from kernvet.suites.plan import Planned

CROSSING = {"batch": 3, "prompt": 14}


@pytest.fixture
def folder(root):
    return root / "examples" / "other_path"


def test_the_stale_length_is_found_only_where_it_exists_and_shrunk_to_two_steps(folder, judge_of, session):
    judge, paths = judge_of(folder / "after.py"), itertools.product(["graph", "host"], [False, True])
    judge.located.suite.probes = ("given",)
    results = {path: judge(metadata=path[0], captured=path[1], **CROSSING) for path in paths}
    assert {path: result.verdict for path, result in results.items()} == dict.fromkeys(results, "pass") | {
        ("host", True): "wrong"
    }
    (found,) = results["host", True].findings
    assert (found.case, found.pattern) == ("graph/steps@3.decode,4.decode", "shrunk from 5 steps to 2: decode, decode")

    words = shlex.split(found.replay)
    config, case = json.loads(words[words.index("--config") + 1]), Case.parse(words[words.index("--case") + 1])
    for file, verdict in (("after.py", "wrong"), ("mended.py", "pass")):
        located = judge_of(folder / file).located
        pair = located.pair(Planned.of(read(located.suite.space, config), 0))
        assert replayed(session, Task(pair, session.options), [case.id]).verdict == verdict


def test_the_mended_path_passes_and_the_old_suite_never_took_it(folder, judge_of):
    result = judge_of(folder / "mended.py")(metadata="host", captured=True, **CROSSING)
    assert (result.verdict, result.interpreted, result.environment) == ("pass", True, {"DECODE_METADATA": "host"})
    assert {case.config.metadata for case in judge_of(folder / "before.py").examiner.plan} == {"graph"}
