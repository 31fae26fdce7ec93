import shutil
import subprocess
import sys

import pytest

from kernvet.core.result import Speedup
from kernvet.records.format import Ending

LISTS = ("new", "fixed", "still", "not_run")


def lists(diff, id="a"):
    return " ".join(name for name in LISTS if id in diff[name])


@pytest.mark.parametrize(
    ("base", "new", "listed", "code"),
    [
        ("pass", "pass", "", 0),
        ("pass", "wrong", "new", 1),
        ("pass", "known", "new", 1),
        ("pass", "skipped", "not_run", 3),
        ("pass", "inconclusive", "not_run", 3),
        ("pass", None, "not_run", 3),
        ("wrong", "pass", "fixed", 0),
        ("wrong", "wrong", "still", 0),
        ("wrong", "crash", "still", 0),
        ("wrong", "known", "still", 0),
        ("wrong", "skipped", "not_run", 3),
        ("wrong", "inconclusive", "not_run", 3),
        ("wrong", None, "not_run", 3),
        ("known", "pass", "fixed", 0),
        ("known", "known", "", 0),
        ("known", "crash", "new", 1),
        ("skipped", "skipped", "", 0),
        ("skipped", "pass", "", 0),
        ("skipped", "wrong", "new", 1),
        ("skipped", "inconclusive", "not_run", 3),
        ("inconclusive", "inconclusive", "", 0),
        ("inconclusive", "skipped", "not_run", 3),
        (None, "pass", "", 0),
        (None, "skipped", "", 0),
        (None, "known", "", 0),
        (None, "inconclusive", "not_run", 3),
        (None, "fragile", "new", 1),
    ],
)
def test_each_change_of_verdict(records, base, new, listed, code):
    sides = [[records.result(verdict)] if verdict else [] for verdict in (base, new)]
    paths = [records.write(records.result(id="other"), *side) for side in sides]
    diff = records.diff(*paths)
    assert (lists(diff), diff["exit"]) == (listed, code)
    changed = {"a": {"base": "wrong (given)", "new": "crash (given)"}}
    assert diff["changed"] == (changed if (base, new) == ("wrong", "crash") else {})
    assert records.command(*paths).stdout.splitlines()[-1].split()[0] == {0: "PASS", 1: "FAIL", 3: "INCONCLUSIVE"}[code]


@pytest.mark.parametrize(
    ("before", "fields", "after", "words", "if_it_passed"),
    [
        ({}, {"config": {"n": 2}}, {}, "n=1 to 2", "not_run"),
        ({}, {"mode": "train"}, {}, "--mode=eval to train", "not_run"),
        ({}, {"skipped": {"races": "skip"}}, {}, "without the probe races", "not_run"),
        ({}, {}, {"allow": ["sizes"]}, "sizes allowed to fail", "not_run"),
        ({}, {}, {"own": {"precision": "bf16"}}, "at precision bf16", "not_run"),
        ({}, {}, {"atol": 0.0}, "--atol 0.0", "not_run"),
        ({"atol": 0.002}, {}, {"atol": 0.005}, "--atol 0.005", "not_run"),
        ({"backward": True}, {}, {"backward": False}, "without --backward", "not_run"),
        ({"require": ["train", "dtypes"]}, {}, {"require": ["train"]}, "without --require dtypes", "not_run"),
        ({"require": [], "own": {"require": ["empty"]}}, {}, {"require": []}, "without --require empty", "not_run"),
        ({"target": "sm_80"}, {}, {"target": "sm_90"}, "--target sm_90, where it failed with sm_80", ""),
        ({}, {}, {"math_sdpa": True}, "with --math-sdpa", ""),
        ({}, {"device": "CPU (x86_64)"}, {}, "and not H100", "not_run"),
        ({}, {"device": "A100"}, {}, "on A100 and not H100", ""),
        ({}, {"seed": 1}, {}, "with seed 1", ""),
        ({}, {"skipped": {"sizes": "refused"}}, {}, "which found the failure", ""),
        ({}, {"reduced": {"n": {"given": 1, "used": 0}}, "config": {"n": 0}}, {}, "reduced to n=0", ""),
        ({"timeout": 60}, {}, {"timeout": 600}, "with --timeout 600", ""),
    ],
)
def test_a_pass_on_easier_terms_mends_nothing(records, before, fields, after, words, if_it_passed):
    new = records.write(records.result(**fields), **after)
    diff = records.diff(records.write(records.result("hang", probe="sizes"), **before), new)
    assert (lists(diff), diff["exit"]) == ("not_run", 3)
    assert words in diff["why"]["a"]
    assert lists(records.diff(records.write(records.result(), **before), new)) == if_it_passed


def test_a_new_knob_stricter_terms_or_a_probe_that_no_longer_applies_hide_no_mending(records):
    base = records.write(records.result("wrong"), precision="bf16", atol=0.1, allow=["sizes"])
    mended = records.result(config={"n": 1, "sinks": True}, skipped={"races": "inapplicable", "timing": "skip"})
    assert lists(records.diff(base, records.write(mended, precision="tf32", atol=0.01))) == "fixed"


def test_a_failure_at_another_config_is_not_the_old_one(records):
    base, new = (records.write(records.result("wrong", config={"n": n})) for n in (1, 2))
    assert lists(records.diff(base, new)) == "new not_run"


def test_a_run_that_stopped_or_judged_nothing_is_not_green(records):
    base = records.write(records.result("wrong"))
    stopped = records.diff(base, records.write(records.result("wrong"), left=["b"], ending=Ending.FAIL_FAST))
    assert (stopped["exit"], stopped["why"]) == (3, {"b": "the run stopped at its first failure"})
    assert records.diff(base, [base, records.write(ending=None)])["exit"] == 3
    assert records.diff(*[records.write(records.result("skipped"))] * 2)["exit"] == 3


def test_shards_merge_and_a_missing_one_shows(records, tmp_path):
    base = records.write(records.result("wrong"), records.result(id="b"))
    shards = [records.write(records.result(id=id)) for id in "ab"]
    for at, shard in enumerate(shards):
        (folder := tmp_path / "new" / str(at)).mkdir(parents=True)
        shutil.copy(shard, folder)
    merged = records.diff(base, str(tmp_path / "new"))
    assert (merged["exit"], merged["fixed"], records.diff(base, shards[0])["not_run"]) == (0, ["a"], ["b"])
    (tmp_path / "none").mkdir()
    assert "holds no record" in records.command(base, str(tmp_path / "none")).output


def test_each_platform_answers_for_itself(records):
    def lanes(**verdicts):
        return [records.write(records.result(verdict, device=device)) for device, verdict in verdicts.items()]

    base = lanes(H100="pass", MI300="wrong")
    cancelled = records.diff(base, lanes(H100="pass"))
    assert (lists(cancelled), cancelled["why"]["a"]) == ("not_run", "on MI300: NEW does not have it")
    assert lists(records.diff(base, lanes(H100="pass", MI300="pass"))) == "fixed"
    moved = records.diff(base, lanes(H100="wrong", MI300="pass"))
    assert (lists(moved), moved["failures"]["a"]["platform"]) == ("new", "H100")
    assert [(p["platform"], p["verdicts"]) for p in moved["rates"]["a"]["new"]] == [
        ("H100", {"wrong": 1}),
        ("MI300", {"pass": 1}),
    ]
    gated = [records.write(records.result(device=d, id="b"), records.result("skipped", device=None)) for d in "XY"]
    assert records.diff(gated, gated)["exit"] == 0


def test_repeats_give_rates_and_one_failure_among_them_counts(records):
    def repeats(failed):
        return [records.write(records.result("wrong" if at < failed else "pass")) for at in range(10)]

    never, rare, always = map(repeats, (0, 1, 10))
    diff = records.diff(never, [*rare, rare[0]])
    rate = diff["rates"]["a"]["new"][0]["rate"]
    assert (lists(diff), rate["count"], rate["runs"]) == ("new", 1, 10)
    assert (rate["low"], rate["high"]) == pytest.approx((0.0179, 0.4042), abs=1e-4)
    assert "fails 1 of 10 (95% interval 2% to 40%)" in records.command(never, rare).stdout
    assert records.diff(rare, always)["changed"] == {"a": {"base": "1 of 10 runs", "new": "10 of 10 runs"}}
    assert (lists(records.diff(always, rare)), lists(records.diff(rare, never))) == ("still", "fixed")


def test_drift_and_slowdowns_are_told_only_beyond_noise(records):
    def timed(median, spread=0.05, seconds=None):
        return {"speedup": Speedup(median, median * (1 - spread), median * (1 + spread), 1, seconds or 1 / median, 12)}

    changes = {
        "doubled": ({"error": 0.15}, {"error": 0.4}),
        "at the limit": ({"error": 0.7}, {"error": 0.95}),
        "tiny": ({"error": 0.01}, {"error": 0.1}),
        "steady": ({"error": 0.9}, {"error": 0.96}),
        "halved": (timed(2), timed(1)),
        "noisy": (timed(2, 0.4), timed(1, 0.4)),
        "slight": (timed(2, 0.001), timed(1.9, 0.001)),
        "a quicker reference": (timed(2), timed(1, seconds=0.5)),
    }
    paths = [records.write(*(records.result(id=id, **pair[at]) for id, pair in changes.items())) for at in (0, 1)]
    diff, text = records.diff(*paths), records.command(*paths).stdout
    assert (list(diff["drifting"]), list(diff["slower"]), diff["exit"]) == (["doubled", "at the limit"], ["halved"], 0)
    assert "at the limit  from 0.70 to 0.95 of the allowance" in text
    assert "halved  2.00 times slower" in text


def test_a_pipe_is_read_names_stay_text_and_no_torch_is_imported(records):
    new = records.write(records.result("wrong", id="[/x]\x1b[2J{0}\udcff"))
    code = "import atexit, sys, kernvet.cli\natexit.register(lambda: print({'torch', 'numpy'} & set(sys.modules)))\n"
    with open(records.write(records.result())) as base:
        command = [sys.executable, "-c", code + "kernvet.cli.main()", "diff", "/dev/stdin", new]
        done = subprocess.run(command, input=base.read(), capture_output=True, text=True)
    assert (done.returncode, done.stdout.splitlines()[-1]) == (1, "set()"), done.stderr
    assert "  [/x]{0}  wrong, was not judged" in done.stdout


def test_a_full_disk_is_not_taken_for_a_new_failure(records):
    command = [sys.executable, "-m", "kernvet", "diff", *[records.write(records.result())] * 2]
    with open("/dev/full", "w") as full:
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr) == (2, "error: The comparison cannot be made: No space left on device.\n")
