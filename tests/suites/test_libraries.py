"""A suite whose kernel lies in a package: workers fork from a server that has imported it, where that is safe."""

import os
import sysconfig
import traceback

import pytest

from kernvet.problems.suites import stock_of
from kernvet.process import blame

SUITE = """
import torch
from library import kernels
import kernvet as kv

doubling = kv.Suite(
    "doubling",
    reference=lambda x: x * 2,
    kernel=kernels.double,
    space=kv.Space(n=kv.Choice([1, 2])),
    inputs=lambda c: torch.randn(c.n, 8),
    probes="memory",
)
"""
KERNELS = """
import os, pathlib, threading, torch
with open(pathlib.Path(__file__).with_name("importers"), "a") as importers:
    print(os.getpid(), file=importers)
"""


@pytest.fixture
def library(tmp_path, judge_of):
    def build(text):
        (folder := tmp_path / "library").mkdir()
        (folder / "__init__.py").touch()
        (folder / "kernels.py").write_text(KERNELS + text)
        (tmp_path / "suites.py").write_text(SUITE)
        return judge_of(tmp_path / "suites.py"), lambda: len((folder / "importers").read_text().split())

    return build


@pytest.mark.parametrize(
    ("text", "stocked"),
    [
        (
            '"""Words."""\nimport torch\nfrom big import a as b\nx = 1\nimport late',
            "import torch\nfrom big import a as b",
        ),
        ("import leads_on", "import leads_on"),
        ("import os, torch.nn, lone\nimport kernvet as kv", None),
        ("import os\nos.environ['BIG_PATH'] = 'new'\nimport big", None),
        ("from . import flags\nimport big", None),
    ],
)
def test_only_the_leading_imports_are_taken_and_only_for_a_package(tmp_path, text, stocked):
    for name, source in {"suites": text, "lone": "import torch, lone", "leads_on": "import big"}.items():
        (tmp_path / f"{name}.py").write_text(source)
    assert getattr(stock_of(str(tmp_path / "suites.py"), ()), "imports", None) == stocked


def test_later_cases_import_nothing_and_share_no_state(library):
    judge, importers = library("""
rows, path = set(), os.getenv("LIBRARY_WAY")
def double(x):
    rows.add(len(x))
    return x * 2 * len(rows)
""")
    first = judge(n=1)
    assert (first.verdict, list(first.unvaried)) == ("pass", ["LIBRARY_WAY"])
    before = importers()
    assert (judge(n=2).verdict, importers()) == ("pass", before)


def test_a_library_that_starts_a_thread_is_imported_by_each_worker(library):
    judge, _ = library("""
helper = threading.Thread(target=threading.Event().wait, args=[600], daemon=True)
helper.start()
def double(x):
    return x * 2 * helper.is_alive()
""")
    assert judge(n=1).verdict == "pass"


def test_a_library_that_maps_shared_memory_carries_nothing_from_case_to_case(library):
    judge, _ = library("""
import mmap
rows = mmap.mmap(-1, 1)
def double(x):
    rows[0] = rows[0] or len(x)
    return x * 2 * rows[0] / len(x)
""")
    assert [judge(n=n).verdict for n in (1, 2)] == ["pass", "pass"]


def test_an_error_with_no_line_of_the_users_names_the_librarys():
    def failing(package, inner):
        scope = {"inner": inner}
        path = os.path.join(sysconfig.get_path("purelib"), package, "made_up.py")
        exec(compile("def call():\n    inner()", path, "exec"), scope)
        return scope["call"]

    with pytest.raises(TypeError) as raised:
        failing("library", failing("torch", len))()
    error = raised.value.with_traceback(raised.tb.tb_next)
    assert len(traceback.extract_tb(error.__traceback__)) == 2
    assert "library/made_up.py" in blame.trace(error) and "torch/" not in blame.trace(error)
