import os
import re
from pathlib import Path

import pytest

from kernvet.core.result import BadInput
from kernvet.problems.definitions import definition, search, solution
from kernvet.problems.definitions.workloads import Workload
from kernvet.problems.pair import Problem

VAR = {"type": "var"}
STORED = {"type": "safetensors", "path": "blob/x.safetensors", "tensor_key": "x"}


def workload_of(path, **overrides):
    return Workload(definition.read(path), search.problems_of(Problem(path))[0].workload, overrides)


def expr(text):
    return {"type": "expr", "expression": text}


def test_computed_axes_follow_in_any_order(data):
    path = data.definition(axes={"last": expr("-(middle % 5) + 2 ** 4"), "middle": expr("rows * cols / 4")})
    assert workload_of(path).axes == {"half": 8, "rows": 6, "cols": 16, "middle": 24, "last": 12}
    assert workload_of(path, rows="7").axes["middle"] == 28


@pytest.mark.parametrize(
    "text", ["__import__('os').getpid()", "x.__class__", "'a' * 9", "[0] * 9", "open(1)", "(lambda: 1)()", "x.zero_()"]
)
def test_an_expression_is_only_arithmetic(text):
    with pytest.raises(definition.Unknown):
        definition.evaluate(text, {"x": 1})


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"axes": {"a": expr("b"), "b": expr("a + 1")}}, "is computed from itself"),
        ({"axes": {"a": expr("rows / 4")}}, "comes to 1.5, which is not a size"),
        ({"axes": {"a": expr("rows // 0")}}, "`rows // 0` cannot be computed"),
        ({"axes": {"a": expr("9 ** 9 ** 9")}}, "the power is too large"),
        ({"axes": {"a": expr("nothing + 1")}}, "is not arithmetic on numbers and other axes"),
        ({"axes": {"a": {"type": "const", "value": "8"}}}, "the axis a: `value` must be an integer"),
        ({"axes": {"depth": VAR}}, "the workload first: axes has no `depth`"),
        ({"constraints": ["rows % 4 == 0"]}, "breaks the constraint `rows % 4 == 0`, at rows=6"),
        ({"outputs": {"y": {"shape": ["width"], "dtype": "float32"}}}, "the output y has width in its shape"),
        ({"outputs": {"y": {"shape": [], "dtype": "half"}}}, "has the dtype 'half'"),
        ({"inputs": {"x": {"shape": [], "dtype": "float32"}}}, "has the input scale, and"),
        ({"reference": None}, "has no `reference`"),
    ],
)
def test_a_broken_definition_names_the_cause(data, fields, said):
    with pytest.raises(BadInput, match=re.escape(said)):
        workload_of(data.definition(**fields))


def test_broken_workloads_name_their_line(data):
    path = data.definition(data.workload(), data.workload(rows=7))
    with pytest.raises(BadInput, match=r"workload\.jsonl:2: another workload has the uuid first"):
        workload_of(path)
    data.write("workload.jsonl", '{"axes": {}}\n\n{"axes": ')
    with pytest.raises(BadInput, match=r"workload\.jsonl:3 is not JSON"):
        workload_of(path)
    os.remove(data.folder / "workload.jsonl")
    with pytest.raises(BadInput, match="Name their file with --workloads"):
        workload_of(path)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_are_read_as_people_save_them(data, encoding):
    path = data.definition(path="é b/definition.json", beside="é b/workload.jsonl")
    for file in Path(path).parent.iterdir():
        file.write_bytes(file.read_text().replace("\n", "\r\n").encode(encoding))
    assert workload_of(path).variables == {"rows": 6}


def test_workloads_are_chosen_by_the_start_of_their_uuid(data):
    problem = Problem(data.definition(*map(data.workload, ("ab", "abc", "xyz"))))
    assert [p.workload["uuid"] for p in search.problems_of(problem, None, ["x", "ab"])] == ["xyz", "ab"]
    with pytest.raises(BadInput, match="several such: ab, abc"):
        search.problems_of(problem, None, ["a"])


def test_only_axes_that_can_soundly_change_are_sizes(data):
    def sizes(inputs=None, dtype="float32", **fields):
        operands = {"x": data.tensor("rows", "cols"), "table": data.tensor("n", dtype=dtype)}
        workload = data.workload(inputs=inputs or {}, axes={"rows": 6, "n": 5, "k": 3})
        operands["scale"] = {"shape": None, "dtype": "int32"}
        return set(workload_of(data.definition(workload, axes={"n": VAR, "k": VAR}, inputs=operands, **fields)).sizes)

    assert sizes() == {"rows", "n"}  # no input shows k
    assert sizes({"table": STORED}) == {"rows"}
    assert sizes({"table": STORED}, "int32") == set()
    assert sizes({"scale": {"type": "scalar", "value": 6}}) == {"n"}
    assert sizes(constraints=["n is a prime number"]) == {"rows"}


@pytest.mark.parametrize("name", ["../up.py", "/tmp/x.py", "a/../../up.py", "..\\up.py", "", "a\0b"])
def test_a_source_may_not_leave_its_folder(data, name):
    with pytest.raises(BadInput, match="is not inside the solution's folder"):
        solution.read(data.solution({"kernel.py": "pass", name: "pass"}))


def test_a_source_without_content_is_read_from_beside_but_not_through_a_link(data):
    path = data.solution({"kernel.py": ""}, "inner/solution.json")
    beside = data.write("inner/kernel.py", "pass")
    assert solution.read(path).sources == {"kernel.py": b"pass"}
    os.remove(beside)
    os.symlink(data.write("outer.py", "pass"), beside)
    with pytest.raises(BadInput, match="leads out of the solution's folder"):
        solution.read(path)


def test_a_folder_gives_each_solution_at_each_workload_and_drops_none(data, monkeypatch):
    monkeypatch.chdir(data.folder)
    for name in ("one", "two"):  # one name in two folders
        data.definition(data.workload(name), path=f"{name}/definition.json", beside=f"{name}/workload.jsonl")
        data.solution(path=f"{name}/solution.json")
    traces = [{"definition": of, "workload": data.workload(u, {"x": STORED})} for of, u in ("ra", "rb", "sc")]
    data.definition(*traces, name="r", path="set/definitions/op/r.json", beside="set/workloads/other/r.jsonl")
    blob = data.write("set/blob/x.safetensors", "")
    data.solution(path="set/solutions/good.json", of="r")
    data.write("set/solutions/r/torn.json", "{")
    data.solution(path="set/solutions/orphan.json", of="absent")
    data.write("torn/definition.json", "{")
    data.solution(path="torn/solution.json")
    data.write("one/config.json", {"lock_clocks": True})
    pairs = search.pairs_in(".")
    assert [pair.id for pair in pairs] == [
        "one/definition.json::one/solution.json::workload=one",
        "set/definitions/op/r.json::set/solutions/good.json::workload=a",
        "set/definitions/op/r.json::set/solutions/r/torn.json::workload=a",
        "set/definitions/op/r.json::set/solutions/good.json::workload=b",
        "set/definitions/op/r.json::set/solutions/r/torn.json::workload=b",
        "set/solutions/orphan.json::set/solutions/orphan.json",
        "torn/definition.json::torn/solution.json",
        "two/definition.json::two/solution.json::workload=two",
    ]
    assert search.other_files(pairs[1]) == [blob]
