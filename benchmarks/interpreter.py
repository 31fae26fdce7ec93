"""The interpreter beside its peers, on launches of 64 programs or more, in CPU time.

python benchmarks/interpreter.py [RELEASE]

RELEASE is a checkout of an earlier kernvet. Triton's own interpreter is always run, and ttsem if it can be imported.
Each has a process of its own, and they take turns. All but Triton's own check bounds and races.
"""

import contextlib
import importlib.util
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[1]
ROUNDS = 3
LAUNCHES = 3  # timed in each round, after one that may compile; the quickest counts


def _entered(peer: str) -> Callable[[], Any]:
    """What surrounds each launch."""
    if peer == "ttsem":
        from ttsem import sanitize

        return sanitize.session
    if peer == "Triton's own":
        return contextlib.nullcontext
    try:
        ours = importlib.import_module("kernvet.backends.triton")
    except ModuleNotFoundError:
        ours = importlib.import_module("kernvet.runtime.interpreter")  # in 0.1.0
    ours.install()
    return lambda: ours.metered(None, unlucky=True)


def measure(peer: str) -> dict[str, float]:
    entered = _entered(peer)
    import torch
    from launches import WORKLOADS

    torch.set_num_threads(1)
    seconds = {}
    for name, build in WORKLOADS.items():
        torch.manual_seed(0)
        launch, out, expected = build()
        times = []
        with entered():
            for _ in range(1 + LAUNCHES):
                out.fill_(torch.nan)
                start = time.process_time()
                launch()
                times.append(time.process_time() - start)
        torch.testing.assert_close(out.float(), expected.float(), atol=0.1, rtol=0.02)
        seconds[name] = min(times[1:])
    return seconds


def _in_a_process(peer: str, checkout: Path) -> dict[str, float]:
    path = os.pathsep.join([str(checkout / "src"), *os.environ.get("PYTHONPATH", "").split(os.pathsep)])
    settings = {"PYTHONPATH": path, "OPENBLAS_NUM_THREADS": "1", "TRITON_INTERPRET": str(int(peer != "ttsem"))}
    command = [sys.executable, __file__, "--as", peer]
    return json.loads(subprocess.check_output(command, env=os.environ | settings, text=True).splitlines()[-1])


def main(release: str | None = None) -> None:
    peers = {"kernvet": ROOT, **({"the release": Path(release)} if release else {}), "Triton's own": ROOT}
    if importlib.util.find_spec("ttsem"):
        peers["ttsem"] = ROOT
    rounds = [{peer: _in_a_process(peer, checkout) for peer, checkout in peers.items()} for _ in range(ROUNDS)]
    others = list(peers)[1:]
    print(f"| launch | kernvet, ms | {' | '.join(others)} |\n|{'---|' * (len(peers) + 1)}")
    for name in rounds[0]["kernvet"]:
        own = statistics.median(turn["kernvet"][name] for turn in rounds)
        ratios = (statistics.median(turn[peer][name] / turn["kernvet"][name] for turn in rounds) for peer in others)
        print(f"| {name} | {1000 * own:.1f} | {' | '.join(f'{ratio:.1f}' for ratio in ratios)} |")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--as"]:
        print(json.dumps(measure(sys.argv[2])))
    else:
        main(*sys.argv[1:])
