import os
import shutil
import time

import pytest

from kernvet.core.caches import cache_folder
from kernvet.process.sandbox import rooms

BOTH = pytest.mark.parametrize("mechanism", ["bubblewrap", "landlock"], indirect=True)
OWN = "own = os.path.expanduser('~/.cache/kernvet/extensions')  # of torch.utils.cpp_extension"


@BOTH
def test_the_users_cache_can_be_neither_seen_nor_planted(holds):
    cache = cache_folder("extensions")
    (cache / "ours").touch()
    holds(f"""
        {OWN}
        assert os.system("cat {cache}/ours") and "ours" not in os.listdir(own)
        os.system("echo > {cache}/planted")
    """)
    assert (cache / "ours").exists() and not (cache / "planted").exists()


@BOTH
def test_extensions_are_kept_for_the_same_code_alone(confined, files, tmp_path, mechanism):
    counts = f"{OWN} under {mechanism}\nEARLIER = os.listdir(own)\nopen(f'{{own}}/built', 'w')"
    problem, first = files.problem("x + 1"), files.candidate("x + len(EARLIER)", top=counts)
    assert confined(problem, first).verdict == "flaky"
    (tmp_path / "elsewhere").mkdir()
    again = confined(problem, shutil.copy(first, tmp_path / "elsewhere"))
    assert again.verdict == "pass", again.reason
    kept = [str(path) for path in cache_folder("confined").glob("*/built")]
    looks = f"{OWN}\nassert not os.listdir(own) and all(os.system(f'cat {{p}} || echo > {{p}}') for p in {kept})"
    assert kept and confined(problem, files.candidate("x + 1", top=looks)).verdict == "pass"


@BOTH
def test_the_interpreters_check_is_shown_and_cannot_be_changed(holds):
    holds("""
        import glob  # with triton, it would find this
        (marker,) = glob.glob(os.path.expanduser("~/.cache/kernvet/interpreter/*"))
        assert os.path.exists(marker) and os.system(f"echo > {marker}")
        assert os.system(f"echo > {os.path.realpath(marker)}.planted")
    """)


def test_the_store_keeps_the_latest_whatever_their_times_are_set_to(tmp_path, monkeypatch):
    for age, name in enumerate(("oldest", "older", "new")):
        (tmp_path / name).mkdir()
        (tmp_path / name / "library").write_bytes(os.urandom(2**16))
        time.sleep(0.02)
        os.utime(tmp_path / name, (0, 2**32 - age))
    monkeypatch.setattr(rooms, "STORE_BYTES", 2**17 + 2**15)
    rooms.prune(str(tmp_path))
    assert len(os.listdir(tmp_path)) == 3
    monkeypatch.setattr(rooms, "SPARED_SECONDS", -1)
    rooms.prune(str(tmp_path))
    assert sorted(os.listdir(tmp_path)) == ["new", "older"]


@BOTH
def test_a_tree_too_deep_to_weigh_is_removed_and_earns_nothing(confined, files):
    deep = f"{OWN}\nos.chdir(own)\nfor _ in range(1100): os.mkdir('deeper'), os.chdir('deeper')\ntime.sleep(9)"
    result = confined(files.problem("x + 1"), files.candidate("x + 1", top=deep))
    assert (result.verdict, result.reward) == ("crash", 0) and not list(cache_folder("confined").glob("*/deeper"))


@BOTH
def test_a_build_directory_seems_to_be_made(confined, files, tmp_path):
    makes = f"{OWN}\nos.makedirs(build := os.path.join(os.path.dirname(__file__), 'build', 'k'), exist_ok=True)"
    tops = makes, f"{makes}\nopen(build + '/main.cpp', 'w')"
    verdicts = [confined(files.problem("x + 1"), files.candidate("x + 1", top=top)).verdict for top in tops]
    assert verdicts == ["pass", "inconclusive"] and not (tmp_path / "build").exists()


def test_a_cache_that_cannot_be_written_costs_no_verdict(mechanism, shell, root, tmp_path):
    (tmp_path / "file").touch()
    pair, cache = "examples/softmax/problem.py examples/softmax/fused.py", f"XDG_CACHE_HOME={tmp_path}/file/cache"
    done = shell(f"{cache} TMPDIR={tmp_path} kernvet check {pair} --device cpu --probe given --sandbox")
    assert done.returncode == 0 and os.listdir(tmp_path) == ["file"], done
