"""The CPU seconds of a whole check, with this checkout and with another, on a folder that public.py has laid out.

python benchmarks/checks.py FOLDER --other SRC

Each side keeps its results in FOLDER, and the same command resumes it. A check that takes longer than --cap is ended.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

SOURCES = Path(__file__).parents[1] / "src"


def cpu_seconds() -> float:
    """Of this process and all below it, those that have ended included."""
    total = 0.0
    for process in (psutil.Process(), *psutil.Process().children(recursive=True)):
        with suppress(psutil.Error):
            total += sum(process.cpu_times()[:4])
    return total


def kept(path: Path) -> dict[str, dict]:
    return {row["name"]: row for row in map(json.loads, path.read_text().splitlines())} if path.exists() else {}


def judge_all(folder: Path, path: Path, cap: float) -> None:
    """With the kernvet that Python finds."""
    import kernvet as kv

    judge, done = None, kept(path)
    for candidate in sorted(folder.glob("*/kernel*.py")):
        if (name := str(candidate.relative_to(folder))) in done:
            continue
        judge = judge or kv.Judge(jobs=1, device="cpu", timing=False, precision="tf32", sandbox=False)
        before, future, result = cpu_seconds(), judge.submit(candidate.with_name("problem.py"), candidate), None
        while result is None and cpu_seconds() - before < cap:
            with suppress(TimeoutError):
                result = future.result(2).to_json()
        with path.open("a") as file:
            print(json.dumps({"name": name, "seconds": cpu_seconds() - before, "result": result}), file=file)
        if result is None:
            judge = judge.close(cancel=True)


def verdict(row: dict) -> str:
    return row["result"]["verdict"] if row["result"] else "ended"


def summarise(ours: dict[str, dict], theirs: dict[str, dict]) -> None:
    for side, rows in (("this checkout", ours), ("the other", theirs)):
        told = ", ".join(f"{n} {word}" for word, n in Counter(map(verdict, rows.values())).most_common())
        results = [row["result"] for row in rows.values() if row["result"] and verdict(row) != "inconclusive"]
        whole, visited = (
            sum(not r["reduced"] for r in results),
            sum(bool(r.get("visited")) for r in results if r["reduced"]),
        )
        median = statistics.median(row["seconds"] for row in rows.values())
        print(f"{side}: {told}; {whole} run and {visited} visited at the given size; median {median:.1f} CPU s")
    both = [name for name in ours if name in theirs]
    ratio = statistics.median(theirs[name]["seconds"] / ours[name]["seconds"] for name in both)
    print(f"of {len(both)}, the median is {ratio:.2f} times as fast")
    for name in (name for name in both if verdict(ours[name]) != verdict(theirs[name])):
        print(f"  {name}: {verdict(theirs[name])} -> {verdict(ours[name])}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--other", type=Path, default=SOURCES, help="the src folder of another checkout")
    parser.add_argument("--cap", type=float, default=120.0, help="CPU seconds")
    parser.add_argument("--side", help="only judge, with the kernvet that Python finds, into the file of this name")
    options = parser.parse_args()
    if options.side:
        return judge_all(options.folder, options.folder / f"{options.side}.jsonl", options.cap)
    for side, sources in (("ours", SOURCES), ("other", options.other)):
        command = [sys.executable, __file__, str(options.folder), "--side", side, "--cap", str(options.cap)]
        subprocess.run(command, env=os.environ | {"PYTHONPATH": str(sources.resolve())}, check=True)
    return summarise(*(kept(options.folder / f"{side}.jsonl") for side in ("ours", "other")))


if __name__ == "__main__":
    main()
