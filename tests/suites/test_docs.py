import re


def test_the_examples_run(root, tmp_path, judge_of):
    blocks = re.findall(r"```python\n(.*?)```", (root / "docs" / "suites.md").read_text(), re.DOTALL)
    (path := tmp_path / "documented.py").write_text("\n".join(blocks))
    assert judge_of(path)(dtype="bfloat16", rows=3, cols=129).verdict == "pass"
