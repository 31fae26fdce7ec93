import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from kernvet.cli import main
from kernvet.records.reader import Record


def test_json_causes_order_and_replay(write, shell, kernvet, pasted, tmp_path):
    path = Path(write("a = suite(kernel=lambda x: x * (2 if len(x) < 4 else 3), probes='given')", "my suites.py"))
    done = shell(f"kernvet run '{path}' --json --cases 2 --device cpu --record base.jsonl", tmp_path)
    results = [json.loads(line) for line in done.stdout.splitlines()]
    assert done.returncode == 1, done.stderr
    assert [result["id"] for result in results[:2]] == ["doubling::0::0", "doubling::0::1"]
    assert {r["config"]["n"]: r["verdict"] for r in results} == {1: "pass", 2: "pass", 3: "pass", 4: "wrong"}
    failed = next(result for result in results if result["findings"])
    assert failed["cause"]["smallest"] == {"n": 4}
    assert list(Record(str(tmp_path / "base.jsonl")).results()) == results
    assert "4 of 4 valid" in done.stderr
    assert pasted(failed["findings"][0]["replay"]).exit_code == 1

    path.write_text(path.read_text().replace("else 3", "else 2"))
    again = shell(f"kernvet run '{path}' --json --cases 2 --device cpu --record new.jsonl", tmp_path)
    assert (again.returncode, json.loads(again.stdout.splitlines()[0])["id"]) == (0, failed["id"])
    compared = kernvet("diff", tmp_path / "base.jsonl", tmp_path / "new.jsonl", "--json")
    assert (compared.exit_code, json.loads(compared.stdout)["fixed"]) == (0, [failed["id"]])


def test_a_file_for_a_gpu_runs_without_one_and_a_swallowed_suite_is_not_green(write, shell):
    path = write("""
        import torch, triton

        DEVICE = triton.runtime.driver.active.get_active_torch_device()
        SCALE = torch.full((), 2.0, device="cuda")
        print("hello")
        a = suite(kernel=lambda x: x.to(DEVICE) * SCALE, space=kv.Space(n=2), cases=1)
        b = suite("later", gates=kv.Gate(skip=lambda c, p: p.arch != "sm_100", reason="needs sm_100"))
    """)
    done = shell(f"kernvet run {path} --device cpu")
    assert done.returncode == 3, done.stderr
    assert "PASS  doubling, 1 case: 1 pass" in done.stdout
    assert "INCONCLUSIVE  later, 4 cases: every case was skipped" in done.stdout
    assert "hello" not in done.stdout


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("run missing.py", "no such file"),
        ("run {0} --suite other", "There are: doubling"),
        ("run {0} {1}", "both have a suite named doubling"),
        ("run {0} --overwrite", "needs --record"),
        ("run {0} --record {1} --overwrite", "is not a record"),
        ("run {0} --record {1}/r.jsonl", "cannot be written: Not a directory"),
        ("run {0} --strength 0", "no case to run"),
        ("run {0} --probe sizes", "Its space varies the sizes"),
        ("replay {0} --suite doubling --case given/0", "both --suite and --config"),
        ("replay {0} --suite doubling --config [ --case given/0", "not JSON"),
    ],
)
def test_wrong_usage(write, words, message):
    paths = write("a = suite()"), write("a = suite()", "twin.py")
    done = CliRunner().invoke(main, words.format(*paths).split())
    assert done.exit_code == 2
    assert message in done.output
