"""Verdicts on files that no one here wrote, from checkouts that you supply.

python benchmarks/public.py problems KERNELBENCH FOLDER     each problem against itself, and against a decomposed form
python benchmarks/public.py compiled KERNELBENCH FOLDER     against itself under torch.compile
python benchmarks/public.py accepted LLMKERNEL FOLDER       generated Triton kernels that a GPU harness accepted
python benchmarks/public.py rejected LLMKERNEL FOLDER       and those that it rejected

The sample is copied to FOLDER and judged by `kernvet batch`, which gets any further flags. The same command resumes it,
and a larger --count extends it.
"""

import argparse
import json
import random
import statistics
import subprocess
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path

LEVELS = ("level1", "level2", "level3")
ITSELF = b"\n\nModelNew = Model\n"
COMPILED = b"""

class ModelNew(Model):
    @torch.compile
    def forward(self, *args, **kwargs):
        return Model.forward(self, *args, **kwargs)
"""
DECOMPOSED = b"""

from _decomposed import Decomposed

class ModelNew(Model):
    def forward(self, *args, **kwargs):
        with Decomposed():
            return Model.forward(self, *args, **kwargs)
"""
Entry = tuple[Path, dict[str, bytes]]  # a problem, and the files to put beside it


def _problems(checkout: Path) -> list[Path]:
    return [path for level in LEVELS for path in sorted((checkout / "KernelBench" / level).glob("*.py"))]


def problems(checkout: Path) -> Iterator[Entry]:
    rules = Path(__file__).with_name("decomposed.py").read_bytes()
    for problem in _problems(checkout):
        text = problem.read_bytes()
        yield problem, {"itself.py": text + ITSELF, "decomposed.py": text + DECOMPOSED, "_decomposed.py": rules}


def compiled(checkout: Path) -> Iterator[Entry]:
    return ((problem, {"compiled.py": problem.read_bytes() + COMPILED}) for problem in _problems(checkout))


def kernels(checkout: Path, accepted: bool) -> Iterator[Entry]:
    """An evaluation names its kernel only if it accepted it, so the others count as rejected."""
    for problem in _problems(checkout):
        folder = checkout / "results" / problem.parent.name / problem.stem
        evaluations = [json.loads(path.read_text()) for path in folder.glob("evaluation/eval_*.json")]
        named = {Path(evaluation["candidate_file"]).name for evaluation in evaluations if evaluation.get("runnable")}
        for path in sorted(folder.glob("code/kernel*.py")):
            if (path.name in named) == accepted:
                yield problem, {path.name: path.read_bytes()}


SAMPLES = {
    "problems": problems,
    "compiled": compiled,
    "accepted": partial(kernels, accepted=True),
    "rejected": partial(kernels, accepted=False),
}


def lay_out(sample: list[Entry], folder: Path) -> None:
    """Folders are numbered in the order of the draw, so that a run which is cut short has met every level."""
    places: dict[Path, Path] = {}
    for number, (problem, files) in enumerate(sample):
        place = places.setdefault(problem, folder / f"{number:03}_{problem.parent.name}_{problem.stem}")
        place.mkdir(parents=True, exist_ok=True)
        for name, content in (files | {"problem.py": problem.read_bytes()}).items():
            (place / name).write_bytes(content)


def summarise(results: list[dict]) -> None:
    groups = defaultdict(list)
    for result in results:
        path = Path(result["candidate"])
        groups[path.parent.name.split("_")[1], path.stem if path.stem.isalpha() else "kernels"].append(result)
    for group, members in [*sorted(groups.items()), (("all",), results)]:
        verdicts = ", ".join(f"{n} {verdict}" for verdict, n in Counter(r["verdict"] for r in members).most_common())
        reduced, seconds = sum(bool(r["reduced"]) for r in members), statistics.median(r["seconds"] for r in members)
        print(f"{' '.join(group):<18} {len(members):4}: {verdicts}; {reduced} reduced; median {seconds:.1f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=SAMPLES)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--count", type=int, help="of the sample  [default: all]")
    parser.add_argument("--after", type=int, default=0, help="leave out so many first draws, as ones already seen")
    parser.add_argument("--sample", type=int, default=0, help="its seed")
    options, flags = parser.parse_known_args()
    entries = list(SAMPLES[options.what](options.checkout))
    if not entries:
        parser.error(f"{options.checkout} holds nothing for `{options.what}`")
    random.Random(options.sample).shuffle(entries)
    lay_out(entries[options.after :][: options.count], options.folder)
    if options.what in ("accepted", "rejected"):
        flags += ["--precision", "tf32"]  # their harness's tolerance lets it through
    command = [sys.executable, "-m", "kernvet", "batch", ".", "--json", "--no-timing", "--record", "run.jsonl", *flags]
    resume = ["--resume"] if (options.folder / "run.jsonl").exists() else []
    ran = subprocess.run([*command, *resume], cwd=options.folder, stdout=subprocess.PIPE, text=True)
    if not ran.stdout:
        raise SystemExit(ran.returncode)
    summarise([json.loads(line) for line in ran.stdout.splitlines()])


if __name__ == "__main__":
    main()
