"""Tries kernvet on a GPU, within eight minutes, and writes one report. Beyond the checkout it needs only pytest.

python benchmarks/qualify.py [--report FILE] [--seconds N] [--simulated] [STEP...]

Each step runs in processes of its own, and the others go on if it fails, crashes or runs out of time. Those that time
something run alone. The corpus gets the time that is left, and the report says how far it came. `--simulated` is a
rehearsal without a GPU.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import simulation

HERE = Path(__file__).parent
SECONDS = 460.0  # and some to end what is running
# Each round's steps run side by side, and it may take this share of the time. The last takes what is left.
ROUNDS = [
    (["timer"], 0.15),
    (["given-size"], 0.15),
    (["tests"], 0.3),
    (["machine", "units", "graphs", "sandbox", "corpus"], 1),
]
STEPS = [step for steps, _ in ROUNDS for step in steps]
MOST_SHARES = 12  # of the corpus: each holds two contexts

Fields = dict[str, Any]


def run(step: str, words: list[str], seconds: float, environment: dict[str, str]) -> Fields:
    """A trial prints each of its checks as a line of JSON, so those that it finished are never lost."""
    began, command = time.monotonic(), [sys.executable, HERE / "trials.py", step, *words]
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+", errors="replace") as log:
        process = subprocess.Popen(
            command, cwd=HERE.parent, env=environment, stdout=out, stderr=log, start_new_session=True
        )
        try:
            ending = "failed" if process.wait(max(seconds, 0)) else "finished"
        except subprocess.TimeoutExpired:
            ending = "out of time"
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        out.seek(0), log.seek(0)
        checks = [json.loads(line) for line in out if line.startswith('{"check"') and line.endswith("\n")]
        told = "" if ending == "finished" else log.read()[-2000:]
    return {
        "step": " ".join([step, *words]),
        "ending": ending,
        "seconds": round(time.monotonic() - began),
        "checks": checks,
        "log": told,
    }


def parts(step: str) -> list[list[str]]:
    shares = max(1, min(MOST_SHARES, len(os.sched_getaffinity(0)) * 3 // 4)) if step == "corpus" else 0
    return [[f"{number + 1}/{shares}"] for number in range(shares)] or [[]]


def show(found: Fields) -> None:
    failed = [check for check in found["checks"] if not check["ok"]]
    held = len(found["checks"]) - len(failed)
    print(f"{found['step']:14}{held} of {len(found['checks'])} held; {found['ending']} after {found['seconds']} s")
    for check in failed:
        print(f"  {check['check']}: {str(check['seen']).strip().rpartition(chr(10))[2]}"[:200], flush=True)


def qualify(chosen: list[str], seconds: float, environment: dict[str, str], report: Path) -> bool:
    deadline, found = time.monotonic() + seconds, list[Fields]()
    for steps, share in ROUNDS:
        jobs = [(step, words) for step in steps if step in chosen for words in parts(step)]
        allowed = min(share * seconds, deadline - time.monotonic())
        with ThreadPoolExecutor(max(1, len(jobs))) as pool:
            for running in [pool.submit(run, *job, allowed, environment) for job in jobs]:
                found.append(running.result())
                show(found[-1])
                report.write_text(json.dumps({"simulated": simulation.LEDGER in environment, "steps": found}, indent=1))
    return all(each["ending"] == "finished" and all(check["ok"] for check in each["checks"]) for each in found)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("steps", nargs="*", metavar="STEP", help=", ".join(STEPS))
    parser.add_argument("--report", type=Path, default=Path("qualify.json"))
    parser.add_argument("--seconds", type=float, default=SECONDS)
    parser.add_argument("--simulated", action="store_true")
    options = parser.parse_args()
    if unknown := set(options.steps) - set(STEPS):
        parser.error(f"there is no step {min(unknown)}. Choose from {', '.join(STEPS)}.")
    options.report.write_text("{}")  # a place that cannot be written is refused before the time is spent
    with ExitStack() as stack:
        card = stack.enter_context(simulation.card(simulation.H100_BYTES // 16)) if options.simulated else None
        environment = os.environ | (card.environment if card else {})
        folders = [str(HERE.parent / "src"), environment.get("PYTHONPATH")]
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, folders))
        held = qualify(options.steps or STEPS, options.seconds, environment, options.report)
    print(f"The report is in {options.report}")
    return 0 if held else 1


if __name__ == "__main__":
    sys.exit(main())
