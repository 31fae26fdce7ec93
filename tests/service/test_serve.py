"""`kernvet serve`, as its clients and its operator meet it. The servers are the tests' own, on loopback."""

import http.client
import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import psutil
import pytest
from click.testing import CliRunner

from kernvet.cli import main

pytest.importorskip("fastapi")

MODEL = "import os, time, torch\nclass {}(torch.nn.Module):\n    def forward(self, x):\n        return {}\n"
PROBLEM = MODEL.format("Model", "x + 1") + "def get_inputs():\n    return [torch.randn(8)]\n"
RIGHT, WRONG, HANGS = (MODEL.format("ModelNew", body) for body in ("1 + x", "x + 1.01", "time.sleep(300)"))


class Service:
    def __init__(self, process, token):
        self.process, said = process, ""
        while "Listening" not in said:
            said += (line := process.stdout.readline())
            assert line, process.stderr.read()
        self.host, self.port = re.search(r"http://(.+):(\d+)", said).groups()
        self.token = token or re.search(r"Token: (\S+)", said)[1]

    def send(self, body=None, path="/judge", token=None):
        connection = http.client.HTTPConnection(self.host, self.port, timeout=120)
        headers = {} if token == "" else {"Authorization": f"Bearer {token or self.token}"}
        connection.request("GET" if body is None else "POST", path, body, headers)
        return connection

    def ask(self, *given, **more):
        return answer(self.send(*given, **more))

    def judge(self, candidate, problem="level 1/plus.py", **options):
        return self.ask(question(candidate, problem, **options))

    def wait_for(self, pending):
        deadline = time.monotonic() + 30
        while self.ask(path="/health", token="")[1]["pending"] != pending:
            assert time.monotonic() < deadline
            time.sleep(0.02)


def question(candidate, problem="level 1/plus.py", **options):
    return json.dumps({"problem": problem, "candidate": candidate} | ({"options": options} if options else {}))


def answer(connection):
    with connection.getresponse() as response:
        return response.status, json.load(response)


@contextmanager
def served(folder, *flags, token=None):
    (folder / "problems" / "level 1").mkdir(parents=True)
    for path in ("problems/level 1/plus.py", "outside.py"):
        (folder / path).write_text(PROBLEM)
    (folder / "problems" / "link.py").symlink_to(folder / "outside.py")
    (folder / "token").write_text(f"\ufeff{token}\r\n")
    words = "--problems problems --port 0 --jobs 1 --device cpu --probe given" + " --token-file token" * bool(token)
    command = [sys.executable, "-m", "kernvet", "serve", *words.split(), *flags]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield Service(process, token)
        finally:
            process.terminate()


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with served(tmp_path_factory.mktemp("served"), "--queue", "2", "--max-request", "0.01", token="s3cret") as started:
        yield started


def test_a_result_comes_with_its_reward_and_its_secret_draw(service):
    status, result = service.judge(f"Here:\n```python\n{RIGHT}```")
    assert (status, result["verdict"], result["reward"], result["problem"]) == (200, "pass", 1, "level 1/plus.py")
    assert result["secret_draw"] and result["sandbox"] and result["feedback"].startswith("pass")
    assert service.host == "127.0.0.1"


def test_options_hold_for_one_task(service):
    results = [service.judge(WRONG, **options)[1] for options in ({"atol": 0.1, "seed": 3, "allow": ["sizes"]}, {})]
    assert [(result["verdict"], result["seed"]) for result in results] == [("pass", 3), ("wrong", 0)]
    assert results[1]["findings"][0]["replay"].startswith("kernvet replay 'level 1/plus.py' candidate.py")


@pytest.mark.parametrize(
    "options",
    [{"sandbox": False}, {"save": "."}, {"set": {"N": 1}}, {"timeout": 1e5}, {"skip": ["given"]}, {"timing": "no"}],
)
def test_other_options_are_refused_by_name(service, options):
    status, said = service.judge(RIGHT, **options)
    assert status == 422 and f"options.{next(iter(options))}" in said["detail"]


def test_only_a_problem_below_the_folder_can_be_named(service):
    outside = os.path.join(os.path.dirname(psutil.Process(service.process.pid).cwd()), "outside.py")
    names = ["../outside.py", outside, "link.py", "absent.py", "level 1", "", "a\0.py", "a" * 5000, PROBLEM]
    assert os.path.isfile(outside) and {service.judge(RIGHT, name)[0] for name in names} == {404}
    assert "SyntaxError" in service.judge(outside)[1]["findings"][0]["message"]


@pytest.mark.parametrize("token", ["", "other", "s3cret2", "é"])
def test_the_token_is_asked_first(service, token):
    assert [service.ask(body, token=token)[0] for body in (question(RIGHT), "not JSON")] == [401, 401]


def test_malformed_and_large_requests(service):
    bodies = ["", "[]", "{}", b"\xff", question(None), question("#" * 20_000), iter([b" " * 8000] * 2)]
    assert [service.ask(body)[0] for body in bodies] == [422] * 5 + [413] * 2


def test_a_full_queue_answers_429_and_a_client_that_leaves_frees_its_job(service):
    (job,) = psutil.Process(service.process.pid).children()
    clients = [service.send(question(HANGS)) for _ in range(3)]
    service.wait_for(pending=3)
    with service.send(question(RIGHT)).getresponse() as full:
        assert (full.status, full.getheader("Retry-After")) == (429, "1")
    for client in clients:
        client.close()
    service.wait_for(pending=0)
    assert service.judge(RIGHT)[1]["verdict"] == "pass" and job.is_running()


def test_each_client_gets_its_own_answer(service):
    with ThreadPoolExecutor(3) as clients:
        verdicts = [result["verdict"] for _, result in clients.map(service.judge, [RIGHT, WRONG, "1 / 0"] * 2)]
    assert verdicts == ["pass", "wrong", "error"] * 2


def test_openapi_describes_the_request_and_the_result(service):
    document = service.ask(path="/openapi.json", token="")[1]
    route = document["paths"]["/judge"]["post"]
    asked = route["requestBody"]["content"]["application/json"]["schema"]["properties"]
    assert "precision" in asked["options"]["properties"] and route["security"] and "429" in route["responses"]
    assert document["components"]["schemas"]["Judged"]["properties"].keys() == service.judge(RIGHT)[1].keys()


def test_a_token_is_made_and_a_shutdown_answers_everyone_and_leaves_nothing(tmp_path):
    with served(tmp_path) as service:
        assert service.judge(RIGHT)[0] == 200
        clients = [service.send(question(HANGS)) for _ in range(2)]
        service.wait_for(pending=2)
        family = psutil.Process(service.process.pid).children(recursive=True)
        service.process.send_signal(signal.SIGTERM)
        assert [answer(client)[0] for client in clients] == [503, 503]
        assert service.process.wait(60) == 0 and "Traceback" not in service.process.stderr.read()
    assert family and not psutil.wait_procs(family, 10)[1]


def test_wrong_usage(tmp_path):
    (tmp_path / "empty").write_text("\n")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for flags, words in {
            f"--token-file {tmp_path}/absent": "cannot be read",
            f"--token-file {tmp_path}/empty": "one word",
            f"--port {taken.getsockname()[1]}": "cannot listen",
        }.items():
            done = CliRunner().invoke(main, ["serve", "--problems", str(tmp_path), *flags.split()])
            assert done.exit_code == 2 and words in done.output
