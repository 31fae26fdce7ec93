"""CPU seconds of a whole `kernvet check`: without the cache of envelopes, with it cold, and with it warm, in turns.

python benchmarks/cache.py [--rounds 3] [PROBLEM CANDIDATE]...

Ends with an error if the three do not give the same result.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

CORPUS = Path(__file__).with_name("corpus")
PAIRS = {"softmax": "ok_online.py", "selective_scan": "ok_chunked_dual.py", "gated_linear_attention": "ok_chunked.py"}


def check(problem: Path, candidate: Path, home: Path) -> tuple[float, dict[str, object]]:
    command = [sys.executable, "-m", "kernvet", "check", problem, candidate, "--no-timing", "--json"]
    before = sum(os.times()[2:4])
    done = subprocess.run(command, env=os.environ | {"XDG_CACHE_HOME": str(home)}, capture_output=True, text=True)
    if not done.stdout:
        sys.exit(done.stderr)
    return sum(os.times()[2:4]) - before, json.loads(done.stdout) | {"seconds": None}


def one_round(problem: Path, candidate: Path) -> list[float]:
    """The three costs, and the mebibytes kept."""
    with tempfile.TemporaryDirectory() as home:
        (folder := Path(home, "kernvet", "envelopes")).parent.mkdir()
        folder.touch()  # a file in its place turns it off
        runs = [check(problem, candidate, Path(home))]
        folder.unlink()
        runs += [check(problem, candidate, Path(home)) for _ in range(2)]
        if any(result != runs[0][1] for _, result in runs):
            sys.exit(f"the results differ: {[result for _, result in runs]}")
        return [*(seconds for seconds, _ in runs), sum(path.stat().st_size for path in folder.glob("*")) / 2**20]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("paths", nargs="*", type=Path, help="in pairs; by default, three of the corpus")
    parser.add_argument("--rounds", type=int, default=3, help="of which the median is shown")
    options = parser.parse_args()
    paths = options.paths or [CORPUS / name / file for name in PAIRS for file in ("problem.py", PAIRS[name])]
    if len(paths) % 2 or options.rounds < 1:
        parser.error("name a candidate for each problem, and at least one round")
    print("| problem | without | cold | warm | MiB kept |\n|---|---|---|---|---|")
    for problem, candidate in zip(paths[::2], paths[1::2], strict=True):
        columns = zip(*(one_round(problem, candidate) for _ in range(options.rounds)), strict=True)
        title = problem.parent.name if problem.stem == "problem" else problem.stem
        print(f"| {title} | {' | '.join(f'{statistics.median(column):.1f}' for column in columns)} |", flush=True)


if __name__ == "__main__":
    main()
