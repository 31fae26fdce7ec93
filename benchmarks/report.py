"""Time and memory of `kernvet report` on a large record, beside parsing each line and keeping nothing; then the page.

python benchmarks/report.py [RESULTS]
"""

import math
import os
import random
import shutil
import statistics
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from playwright.sync_api import Browser, sync_playwright
from records import KERNVET, PARSE, ROUNDS, print_costs, real_results

from kernvet.records.format import Ending, header
from kernvet.records.writer import Writer

SUITES = 4
OFFLINE = "--disable-gpu --disable-quic --disable-background-networking --disable-component-update --disable-sync"
KNOBS = {
    "dtype": ("float16", "bfloat16", "float32"),
    "layout": ("dense", "ragged", "paged"),
    "causal": (False, True),
    "heads": (1, 2, 8, 32),
    "d": range(8, 257, 8),
    "length": range(1, 4097),
}
# Each is timed in the page, from the event until the frame after it is drawn.
ACTIONS = {
    "filter by verdict": "type('is:failing')",
    "filter by two knobs": "type('layout=ragged d=64..128')",
    "search for a word that every case has": "type('attention')",
    "clear the filter": "type('')",
    "sort by error": "click('th.error button')",
    "sort by name": "click('th.case button')",
    "open a case": "click('button.name'); while (!document.querySelector('.details')) await frame()",
}
TIMED = """async () => {
  const frame = () => new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
  const click = (selector) => document.querySelector(selector).click();
  const type = (value) => Object.assign(document.getElementById("query"), { value }).dispatchEvent(new Event("input"));
  const start = performance.now();
  ACTION;
  await frame();
  return performance.now() - start;
}"""


def cases(count: int) -> Iterator[dict[str, Any]]:
    draws = random.Random(0)
    for index in range(count):
        suite, config = f"attention_{index * SUITES // count}", {k: draws.choice(v) for k, v in KNOBS.items()}
        yield {"id": f"{suite}::0::{index}", "suite": suite, "config": config}


def right_at(right: dict[str, Any], draws: random.Random) -> dict[str, Any]:
    """No two results have the same errors or times, which would flatter the page's compression."""
    probes = [probe | {"error": draws.betavariate(2, 9)} if probe["error"] else probe for probe in right["probes"]]
    probes[0] = probes[0] | {"summary": f"3 draws; worst error {probes[0]['error']:.2f} of the allowance"}
    return right | {"probes": probes, "error": max(p["error"] or 0 for p in probes), "seconds": draws.random()}


def wrong_at(wrong: dict[str, Any], draws: random.Random, case: dict[str, Any]) -> dict[str, Any]:
    found, error = wrong["findings"][0], draws.lognormvariate(8, 2)
    mismatch = found["mismatches"][0] | {"exact": draws.random(), "actual": draws.random()}
    told = {"message": f"output: {draws.randrange(16_000):,} of 16,000 elements wrong", "mismatches": [mismatch]}
    return wrong | {"findings": [found | told | {"replay": f"{found['replay']} {case['config']}"}], "error": error}


def write(path: str, count: int, right: dict[str, Any], wrong: dict[str, Any], all_fail: bool = False) -> None:
    """One case in nine fails."""
    draws = random.Random(1)
    with Writer(path) as writer:
        writer.begin(header(["kernvet"], {}))
        writer.plan(cases(count))
        for case in cases(count):
            fails = all_fail or (case["config"]["layout"], case["config"]["dtype"]) == ("ragged", "bfloat16")
            writer.result((wrong_at(wrong, draws, case) if fails else right_at(right, draws)) | case)
        writer.end(Ending.FINISHED)


def commands(folder: str) -> dict[str, list[str]]:
    record, worst = f"{folder}/run.jsonl", f"{folder}/worst.jsonl"
    files = {name: [f"--{name}", f"{folder}/report.{name}"] for name in ("markdown", "junit", "html")}
    every = [word for flag in files.values() for word in flag]
    return {
        "`json.loads` of every line": [PARSE, record],
        "all three, where every case fails": [KERNVET, "report", worst, *every],
        "all three, with `--base` of the same size": [KERNVET, "report", record, "--base", worst, *every],
        "`kernvet report`": [KERNVET, "report", record],
        **{f"`--{name}`": [KERNVET, "report", record, *flag] for name, flag in files.items()},
        "all three": [KERNVET, "report", record, *every],
    }


def milliseconds(browser: Browser, path: Path) -> dict[str, tuple[float, float]]:
    """Each step's time on the clock, and on the processor of the page's own thread."""
    with browser.new_page() as page:
        tools = page.context.new_cdp_session(page)
        tools.send("Performance.enable", {"timeDomain": "threadTicks"})

        def busy() -> float:
            metrics = tools.send("Performance.getMetrics")["metrics"]
            return 1000 * next(metric["value"] for metric in metrics if metric["name"] == "TaskDuration")

        page.goto(path.as_uri(), wait_until="commit")
        page.wait_for_selector("#explore:visible")
        ready = page.evaluate("performance.now()"), busy()
        paint = page.evaluate("performance.getEntriesByName('first-contentful-paint')[0].startTime")
        times = {"first paint, with the verdict and the counts": (paint, math.nan), "every chart and the cases": ready}
        for name, action in ACTIONS.items():
            before = busy()
            times[name] = page.evaluate(TIMED.replace("ACTION", action)), busy() - before
        return times


def browse(path: Path) -> None:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE.split())
        rounds = [milliseconds(browser, path) for _ in range(ROUNDS)]
        print(f"\n| the page, {path.stat().st_size / 1e6:.1f} MB, in Chromium {browser.version} | ms | CPU ms |")
    print("|---|---|---|")
    for name in rounds[0]:
        clock, busy = map(statistics.median, zip(*(times[name] for times in rounds), strict=True))
        print(f"| {name} | {clock:.0f} | {'' if math.isnan(busy) else round(busy)} |")


def main(count: int) -> None:
    right, wrong = real_results()
    with tempfile.TemporaryDirectory() as folder:
        write(f"{folder}/run.jsonl", count, right, wrong)
        write(f"{folder}/worst.jsonl", count, right, wrong, all_fail=True)
        print(f"{count:,} results, {os.path.getsize(f'{folder}/run.jsonl') / 1e6:.0f} MB. No torch is imported.")
        print_costs({name: (command, 0) for name, command in commands(folder).items()})
        browse(Path(folder, "report.html"))


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 100_000)
