"""The diagnosis of each faulty candidate, beside the manifest's note on what its fault is.

python benchmarks/detection.py --seeds 1 --no-peers --json results.json
python benchmarks/diagnosis.py results.json [--all]
"""

import argparse
import json
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

Row = dict[str, Any]


def diagnoses(trial: Row) -> list[tuple[str, str]]:
    """Each look that a trial's findings name, with its case, output and sentence."""
    return [
        (mismatch["look"], f"{finding['case']}, {mismatch['output']}: {mismatch['pattern']}")
        for finding in trial["result"]["findings"]
        for mismatch in finding["mismatches"]
        if mismatch["look"]
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("results", type=Path, help="what detection.py wrote with --json")
    parser.add_argument("--all", action="store_true", help="list the faults that got no diagnosis too")
    options = parser.parse_args()
    try:
        trials = json.loads(options.results.read_text())
    except (OSError, ValueError) as error:
        parser.error(f"cannot read {options.results}: {error}")
    caught: dict[tuple[str, str], list[tuple[str, str]]] = defaultdict(list)
    for trial in trials:
        if trial["kind"] != "correct" and trial["rejected"]["kernvet"]:
            caught[f"{trial['problem']}/{trial['file']}", trial["note"]] += diagnoses(trial)
    for (name, note), found in sorted(caught.items()):
        if found or options.all:
            print(f"{name}\n  {'fault':<12}{note}")
            print("".join(f"  {look:<12}{sentence}\n" for look, sentence in dict.fromkeys(found)))
    looks = Counter(found[0][0] for found in caught.values() if found)
    counts = ", ".join(f"{count} {look}" for look, count in looks.most_common())
    print(f"{looks.total()} of {len(caught)} caught faults have a diagnosis" + (f": {counts}" if counts else ""))


if __name__ == "__main__":
    main()
