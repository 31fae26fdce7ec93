"""What confinement costs a batch of small candidates under each mechanism, and whether the results are the same.

python benchmarks/sandbox.py [--candidates 200] [--rounds 1] [--folder DIR [FLAG...]]

Each run is a whole `kernvet batch`, with every default probe and its start, on empty caches.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

from throughput import CORPUS, clocks, softmax_pairs

WAYS = ("none", "bubblewrap", "landlock")


def small_candidates(folder: Path, count: int) -> Path:
    (folder := folder / "softmax").mkdir()
    shutil.copy(CORPUS / "softmax" / "problem.py", folder)
    softmax_pairs(folder, count, half_wrong=False)
    return folder


def batch(folder: Path, way: str, flags: list[str]) -> list[dict]:
    with tempfile.TemporaryDirectory() as scratch:
        environment = os.environ | {"XDG_CACHE_HOME": scratch, "TMPDIR": scratch}
        if way == "landlock":  # as where user namespaces are forbidden
            Path(scratch, "bwrap").symlink_to(shutil.which("false") or "/bin/false")
            environment["PATH"] = f"{scratch}{os.pathsep}{environment['PATH']}"
        command = [sys.executable, "-m", "kernvet", "batch", str(folder), "--json", "--no-timing", *flags]
        done = subprocess.run(command + ["--no-sandbox"] * (way == "none"), env=environment, capture_output=True)
    results = [json.loads(line) for line in done.stdout.splitlines()]
    if {result["sandbox"] or "none" for result in results} != {way}:
        sys.exit(f"{way} was not in force: {done.stderr.decode()}")
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--candidates", type=int, default=200)
    parser.add_argument("--rounds", type=int, default=1, help="of all three, of which the quickest counts")
    parser.add_argument("--folder", type=Path, help="other candidates")
    options, flags = parser.parse_known_args()
    seconds, results = defaultdict(list), {}
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.folder or small_candidates(Path(scratch), options.candidates)
        for way in WAYS * options.rounds:
            start, results[way] = clocks(), {result["id"]: result for result in batch(folder, way, flags)}
            seconds[way].append([after - before for before, after in zip(start, clocks(), strict=True)])
    print("| confinement | seconds | added | CPU seconds | verdicts | unlike those without |\n" + "|---" * 6 + "|")
    for way in WAYS:
        (wall, cpu), verdicts = min(seconds[way]), Counter(result["verdict"] for result in results[way].values())
        unlike = [id for id, result in results[way].items() if result["verdict"] != results["none"][id]["verdict"]]
        told = ", ".join(f"{count} {verdict}" for verdict, count in verdicts.most_common())
        added = wall / min(seconds["none"])[0] - 1
        print(f"| {way} | {wall:.1f} | {added:+.0%} | {cpu:.1f} | {told} | {', '.join(unlike) or 0} |")


if __name__ == "__main__":
    main()
