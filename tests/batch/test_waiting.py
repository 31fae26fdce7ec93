from kernvet.worker import client

# Stands in for a build by another process, which never ends.
HELD = """
import fcntl
from torch.utils import cpp_extension
from kernvet.backends import cpp as extensions

extensions.cache_folder = lambda name: __import__("pathlib").Path(__file__).parent
extensions._key = lambda *args: "held"
fcntl.flock(held := open(extensions.cache_folder("") / "held.lock", "w"), fcntl.LOCK_EX)
cpp_extension.load_inline("any", "int one() { return 1; }")
"""


def test_waiting_for_anothers_build_is_no_hang(check, files, monkeypatch):
    monkeypatch.setattr(client, "BUILDS_AHEAD", 1e-4)
    result = check(files.problem("x + 1"), files.candidate("x + 1", top=HELD), probes=("given",))
    assert result.verdict == "inconclusive" and "waiting for another process" in result.reason
