"""Clients send candidates to `kernvet serve`, beside `kernvet batch` on the same ones.

python benchmarks/service.py [--clients 16] [--candidates 1000] [FLAG...]

A tenth of them crash or hang, and a third are wrong. Half way through, one of the server's jobs is killed.
"""

import argparse
import http.client
import json
import re
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

import psutil
from throughput import CORPUS, SOFTMAX

KERNVET = [sys.executable, "-m", "kernvet"]
FLAGS = ["--device", "cpu", "--no-timing", "--timeout", "1", "--first-failure"]
ENDS = {"crash": "__import__('os').abort()", "hang": "__import__('time').sleep(99)"}
QUARTERS = 4


def candidate(number: int, count: int) -> tuple[str, str]:
    """Its verdict, and its text."""
    verdict = {9: "crash", 19: "hang"}.get(number % 20, "wrong" if number % 3 == 2 else "pass")
    summed = f"[..., {1 + number % 100}:]" if verdict == "wrong" else ""
    return verdict, SOFTMAX.format(shift=f"{(number + 1) / count} - {ENDS.get(verdict, 0)}", summed=summed)


def batch(folder: Path, texts: list[str], flags: list[str]) -> list[str]:
    for number, text in enumerate(texts):
        (folder / f"{number:06}.py").write_text(text)
    done = subprocess.run([*KERNVET, "batch", str(folder), "--json", *flags], capture_output=True)
    results = sorted(map(json.loads, done.stdout.splitlines()), key=lambda result: result["candidate"])
    return [result["verdict"] for result in results]


class Run:
    def __init__(self, folder: Path, flags: list[str], count: int) -> None:
        command = [*KERNVET, "serve", "--problems", str(folder), "--port", "0", *flags]
        self.process = psutil.Popen(command, stdout=subprocess.PIPE, text=True)
        said = self.process.stdout.readline() + self.process.stdout.readline()
        self.token, self.port = re.findall(r"Token: (\S+)\n.*:(\d+)", said)[0]
        self.count, self.answered, self.lock = count, 0, threading.Lock()
        self.seen: set[psutil.Process] = set()
        self.memory: list[list[tuple[int, int]]] = [[] for _ in range(QUARTERS)]

    def ask(self, text: str) -> str:
        with closing(http.client.HTTPConnection("127.0.0.1", self.port)) as connection:
            body = json.dumps({"problem": "problem.py", "candidate": text})
            connection.request("POST", "/judge", body, {"Authorization": f"Bearer {self.token}"})
            answer = json.load(connection.getresponse())
        with self.lock:
            self.seen.update(family := self.process.children(recursive=True))
            if self.answered % 10 == 0:
                held = _held([self.process]), _held([self.process, *family])
                self.memory[self.answered * QUARTERS // self.count].append(held)
            self.answered += 1
            if self.answered == self.count // 2:
                self.process.children()[0].kill()
        return answer.get("verdict", str(answer))

    def end(self) -> str:
        self.process.terminate()
        status, left = self.process.wait(), psutil.wait_procs(self.seen, 10)[1]
        return f"exit {status}; {len(left)} left of the {len(self.seen):,} processes that were seen"


def _held(processes: list[psutil.Process]) -> int:
    """In MiB. A shared page counts once."""
    total = 0
    for process in processes:
        with suppress(psutil.Error):
            total += process.memory_full_info().pss
    return total >> 20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--clients", type=int, default=16)
    parser.add_argument("--candidates", type=int, default=1000)
    options, flags = parser.parse_known_args()
    count, flags = options.candidates, [*FLAGS, *flags]
    expected, texts = map(list, zip(*(candidate(number, count) for number in range(count)), strict=True))
    rates = {}

    def tell(name: str, verdicts: list[str], began: float) -> None:
        rates[name] = 60 * count / (time.perf_counter() - began)
        wrong = [(want, got) for want, got in zip(expected, verdicts, strict=True) if want != got]
        print(f"{name}: {rates[name]:.0f} a minute; {count - len(wrong)} of {count} right {wrong or ''}", flush=True)

    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(options.clients) as clients:
        shutil.copy(CORPUS / "softmax" / "problem.py", folder)
        began, run = time.perf_counter(), Run(Path(folder), flags, count)
        try:
            tell("serve", list(clients.map(run.ask, texts)), began)
        finally:
            print(run.end())
        for at, name in enumerate(("the server", "all its processes")):
            peaks = (max(held[at] for held in quarter) for quarter in run.memory if quarter)
            print(f"most MiB of {name}, by quarter: {', '.join(map(str, peaks))}")
        began = time.perf_counter()
        tell("batch", batch(Path(folder), texts, flags), began)
    print(f"serve has {rates['serve'] / rates['batch']:.2f} of batch's rate")


if __name__ == "__main__":
    main()
