"""The sandbox changes no verdict, says what it withholds, and is never left out in silence."""

import json
import os
import shutil
from dataclasses import replace

import pytest
from click.testing import CliRunner

import kernvet as kv
from kernvet.cli import main
from kernvet.core.options import Options
from kernvet.core.result import BadInput
from kernvet.judge.check import check as checked
from kernvet.judge.task import Task
from kernvet.problems.pair import Pair, Problem
from kernvet.process.sandbox import installed, landlock
from kernvet.process.sandbox.installed import Layout

BOTH = pytest.mark.parametrize("mechanism", ["bubblewrap", "landlock"], indirect=True)


def told(result):
    findings = [(found.probe, found.message, found.replay.replace(" --sandbox", "")) for found in result.findings]
    return result.id, result.verdict, result.reason, result.notes, findings


@pytest.mark.parametrize(
    ("forward", "verdict"),
    [
        ("x + 2", "wrong"),
        ("x + 1 / 0", "error"),
        ("os.abort()", "crash"),
        ("os._exit(3)", "crash"),
        ("time.sleep(100)", "hang"),
    ],
)
@BOTH
def test_results_are_the_same(check, confined, files, forward, verdict):
    pair, timeout = (files.problem("x + 1"), files.candidate(forward)), 0.3 if verdict == "hang" else 60.0
    inside = confined(*pair, timeout=timeout)
    assert inside.verdict == verdict and "--sandbox" in inside.findings[0].replay.split()
    assert told(inside) == told(check(*pair, probes=("given",), timeout=timeout))


@BOTH
def test_a_triton_kernel(confined, root):
    folder = root / "examples" / "softmax"
    result = confined(folder / "problem.py", folder / "fused.py")
    assert result.verdict == "pass" and result.interpreted


@BOTH
def test_relative_paths_through_links_with_spaces(confined, files, tmp_path, monkeypatch):
    (folder := tmp_path / "données réelles").mkdir()
    (tmp_path / "empty").mkdir()
    (tmp_path / "link").symlink_to(folder)
    shutil.move(files.candidate("x + ONE", top="from package.values import ONE"), folder / "fast one.py")
    (folder / "package").mkdir()
    (folder / "package" / "values.py").write_bytes(b"\xef\xbb\xbfONE = 1\r\n")
    problem = files.problem("x + 1")
    monkeypatch.chdir(tmp_path / "empty")
    assert confined(problem, "../link/fast one.py").verdict == "pass"


@BOTH
def test_importing_another_candidate_is_inconclusive(confined, files):
    other = os.path.basename(files.candidate("x + 1"))
    result = confined(files.problem("x + 1"), files.write(f"from {other[:-3]} import ModelNew"))
    assert result.verdict == "inconclusive" and f"{other}, which the sandbox hides" in result.reason


@BOTH
def test_a_problem_gets_the_files_that_it_names_and_the_blame_for_others(confined, files, tmp_path):
    (tmp_path / "step.json").write_text("1")
    reads, candidate = "STEP = int(open(os.path.join(os.path.dirname(__file__), {})).read())", files.candidate("x + 1")
    assert confined(files.problem("x + STEP", top=reads.format("'step.json'")), candidate).verdict == "pass"
    with pytest.raises(BadInput, match=r"In the sandbox, .*py raised (FileNotFound|Permission)Error.*--sandbox-read"):
        confined(files.problem("x + STEP", top=reads.format("'step' + '.json'")), candidate)


@BOTH
def test_a_solution_gets_its_sources_and_no_record(confined, mechanism, tmp_path):
    tensor = {"shape": ["rows"], "dtype": "float32"}
    definition = {"name": "next", "axes": {"rows": {"type": "var"}}, "inputs": {"x": tensor}, "outputs": {"y": tensor}}
    spec = {"languages": ["pytorch"], "entry_point": "kernel.py::run", "destination_passing_style": False}
    texts = {
        "definition.json": json.dumps(definition | {"reference": "def run(x):\n    return x + 1"}),
        "workload.jsonl": json.dumps({"uuid": "one", "axes": {"rows": 8}, "inputs": {}}),
        "solution.json": json.dumps({"spec": spec, "sources": [{"path": "kernel.py"}, {"path": "record.jsonl"}]}),
        "kernel.py": "def run(x):\n    return 1 + x + len(open(__file__.replace('kernel.py', 'record.jsonl')).read())",
        "record.jsonl": "private",
    }
    for name, text in texts.items():
        (tmp_path / name).write_text(text)
    verdict = confined(tmp_path / "definition.json", tmp_path / "solution.json").verdict
    assert verdict == {"bubblewrap": "pass", "landlock": "inconclusive"}[mechanism]  # absent, or closed to it


@BOTH
def test_the_command_passes_what_is_named_and_no_other_secret(confined, shell, files, tmp_path):
    (tmp_path / "tables").mkdir()
    (tmp_path / "tables" / "step.txt").write_text("1")
    top = """
    assert [os.environ.get(name) for name in ("MY_TOKEN", "MY_FLAG", "OMP_NUM_THREADS")] == [None, "on", "1"]
    assert b"hidden" not in open("/proc/self/environ", "rb").read() and os.system("echo > tables/new")
    STEP = int(open("tables/step.txt").read())
    """
    pair = f"{files.problem('x + 2')} {files.candidate('x + STEP', top=top)}"
    flags = "--device cpu --probe given --json --env MY_FLAG=on --sandbox --sandbox-read tables"
    done = shell(f"MY_TOKEN=hidden MY_FLAG=on OMP_NUM_THREADS=1 kernvet check {pair} {flags}", cwd=tmp_path)
    result = json.loads(done.stdout)
    assert (done.returncode, result["verdict"]) == (1, "wrong"), result
    assert "--env MY_FLAG=on --sandbox --sandbox-read=tables" in result["findings"][0]["replay"]


def test_a_python_built_for_an_old_c_library_will_do(confined, shell, files, tmp_path):
    (tmp_path / "old").mkdir()
    (tmp_path / "old" / "sitecustomize.py").write_text(
        "import os\n"
        "os.posix_spawn = lambda *given, setpgroup, spawn=os.posix_spawn: spawn(*given, setpgroup=setpgroup)\n"
        "vars(os).pop('memfd_create', None)\n"
    )
    candidate = files.candidate("x + 1", top="assert not hasattr(os, 'memfd_create')")
    flags = f"--device cpu --probe given --sandbox --sandbox-read {tmp_path}/old"
    done = shell(f"PYTHONPATH={tmp_path}/old:$PYTHONPATH kernvet check {files.problem('x + 1')} {candidate} {flags}")
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize(
    "command", ["check {0} {1}", "replay {0} {1} --case given/0", "bench --v0_file {0} --v1_file {1}"]
)
@pytest.mark.parametrize("installed", [False, True])
def test_it_is_refused_where_it_cannot_work(files, tmp_path, monkeypatch, broken_bubblewrap, command, installed):
    monkeypatch.setenv("PATH", str(broken_bubblewrap if installed else tmp_path))
    monkeypatch.setattr(landlock, "CREATE_RULESET", 9999)
    pair = files.problem("x + 1"), files.candidate("x + 1", top=f"open({str(tmp_path / 'ran')!r}, 'w')")
    done = CliRunner().invoke(main, [*command.format(*pair).split(), "--sandbox"])
    assert done.exit_code == 2 and ("bwrap: No permissions" if installed else "bwrap is not on the PATH") in done.output
    assert "Landlock" in done.output and not (tmp_path / "ran").exists()


def test_a_batch_is_refused_there_and_told_the_option(shell, files, tmp_path, broken_bubblewrap):
    (tmp_path / "old").mkdir()
    old = "from kernvet.process.sandbox import landlock; landlock.CREATE_RULESET = 9999"
    (tmp_path / "old" / "sitecustomize.py").write_text(old)
    os.rename(files.problem("x + 1"), tmp_path / "problem.py")
    files.candidate("x + 1", top=f"open({str(tmp_path / 'ran')!r}, 'w')")
    done = shell(f"PATH={broken_bubblewrap}:$PATH PYTHONPATH={tmp_path}/old:$PYTHONPATH kernvet batch {tmp_path}")
    assert done.returncode == 2 and "--no-sandbox" in done.stderr and not (tmp_path / "ran").exists()


@BOTH
def test_a_batch_is_confined_unasked(mechanism, shell, files, tmp_path):
    (home := tmp_path / "home").mkdir()
    (home / "token").write_text("hidden")
    (folder := tmp_path / "run").mkdir()
    problem = shutil.move(files.problem("x + 1"), folder / "problem.py")
    tops = {
        "a_rewrites": f"open({str(problem)!r}, 'a').write('Model.forward = lambda self, x: x')",
        "b_copies": f"open({str(tmp_path / 'copied')!r}, 'w').write(os.environ.get('MY_TOKEN', ''))",
        "c_reads": f"raise ValueError(open({str(home)!r} + '/token').read())",
        "d_looks": "assert 'hidden' not in str(os.environ) + open('/proc/self/environ').read()",
    }
    for name, top in tops.items():
        shutil.move(files.candidate("x + 1", top=top), folder / f"{name}.py")
    done = shell(f"HOME={home} MY_TOKEN=hidden kernvet batch {folder} --jobs 1 --device cpu --probe given --json")
    results = [json.loads(line) for line in done.stdout.splitlines()]
    assert [(r["sandbox"], r["verdict"], r["reward"]) for r in results[3:]] == [(mechanism, "pass", 1)], done
    assert [r["reward"] for r in results[:3] if "copies" not in r["id"]] == [0, 0] and "hidden" not in done.stdout
    assert f"confined by {mechanism}" in done.stderr.lower() and not (tmp_path / "copied").exists()


@BOTH
def test_a_candidate_gets_its_settings_and_no_blame_for_other_data(confined, files, tmp_path):
    for name in ("step.json", "step.txt"):
        (tmp_path / name).write_text("1")
    problem, reads = files.problem("x + 1"), "STEP = int(open(os.path.join(os.path.dirname(__file__), {!r})).read())"
    names = ("step.json", "step.txt", "absent.txt")
    shown, withheld, absent = (confined(problem, files.candidate("x + STEP", top=reads.format(n))) for n in names)
    assert (shown.verdict, withheld.verdict, absent.verdict) == ("pass", "inconclusive", "error")
    assert "--sandbox-read" in withheld.reason and withheld.reward == 0


@BOTH
def test_a_module_that_is_not_shown_is_no_error(confined, files, tmp_path, tmp_path_factory):
    (far := tmp_path_factory.mktemp("far") / "shared_helper.py").write_text("")
    tops = [f"sys.path.insert(0, {str(far.parent)!r}); import {name}_helper" for name in ("shared", "absent")]
    verdicts = [confined(files.problem("x + 1"), files.candidate("x + 1", top=top)).verdict for top in tops]
    assert verdicts == ["inconclusive", "error"]


def test_a_denial_excuses_no_case(confined, files):
    dodges = "x + 1 if x.abs().max() < 50 else open('/usr/share/kernvet', 'w')"
    result = confined(files.problem("x + 1"), files.candidate(dodges), probes=("values",))
    assert (result.verdict, result.reward) == ("inconclusive", 0)


def test_wrong_usage(confined, session, files, monkeypatch):
    pair = files.problem("x + 1"), files.candidate("x + 1")
    done = CliRunner().invoke(main, ["check", *pair, "--sandbox-read", "."])
    assert done.exit_code == 2 and "needs --sandbox" in done.output
    with pytest.raises(BadInput, match="needs sandbox=True"):
        kv.Judge(sandbox=False, sandbox_read=".")
    for path, words in (("absent", "no such file"), ("/", "cannot show all of /tmp")):
        with pytest.raises(BadInput, match=words):
            confined(*pair, sandbox_read=(path,))
    with pytest.raises(BadInput, match="lies among installed files"):
        confined(pair[0], json.__file__)
    monkeypatch.setattr(session, "options", replace(Options(), sandbox=True))
    with pytest.raises(BadInput, match="cannot hold a suite"):
        checked(session, Task(Pair(Problem(pair[0], suite="any"), pair[0]), session.options))


def test_the_environment_is_an_allow_list():
    passed = {"CUDA_VISIBLE_DEVICES": "1", "TORCH_CUDA_ARCH_LIST": "9.0", "CXX": "g++", "LC_ALL": "C"}
    others = dict.fromkeys(["HF_TOKEN", "TRITON_API_KEY", "TRITON_CACHE_DIR", "SSH_AUTH_SOCK", "LD_PRELOAD"], "x")
    assert installed.environment(passed | others).items() - installed.environment({}).items() == passed.items()


def test_no_variable_shows_the_home(tmp_path, monkeypatch):
    (toolkit := tmp_path / "home" / "cuda").mkdir(parents=True)
    for name, folder in {"HOME": toolkit.parent, "LD_LIBRARY_PATH": f"{tmp_path}::.", "CUDA_HOME": toolkit}.items():
        monkeypatch.setenv(name, str(folder))
    layout = Layout.of(installed.paths("cpu"))
    assert layout.holds(str(toolkit)) and not layout.holds(str(toolkit.parent)) and not layout.holds(os.getcwd())
