"""`kernvet serve`"""

import ipaddress
import os
import secrets
import socket
import sys
from contextlib import closing
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import click

from kernvet.batch import executors
from kernvet.batch.pool import Pool
from kernvet.cli import batch, console, options
from kernvet.core.options import Options
from kernvet.core.result import BadInput
from kernvet.judge.save import require_folder
from kernvet.reports import terminal

OF_A_RECORD = ("as_json", "record", "overwrite", "fail_fast", "resume", "shard", "sweep", "workload_tolerance")
OF_BATCH = [p for p in batch.batch.params if p.name not in (*OF_A_RECORD, "folder", "problems", "mode", "flags")]

tell = partial(print, file=sys.stderr, flush=True)


@click.command(params=OF_BATCH)
@click.option(
    "--problems",
    metavar="DIR",
    required=True,
    type=click.Path(exists=True, file_okay=False),
    help="A client may name any file below it, and that runs unconfined.",
)
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--port", type=click.IntRange(0, 65535), default=8377, metavar="N", show_default=True, help="0 for any.")
@click.option("--token-file", metavar="FILE", help="Holds the token that clients send.  [default: one is printed]")
@click.option(
    "--queue",
    type=click.IntRange(min=0),
    default=256,
    metavar="N",
    show_default=True,
    help="Requests that may wait for a job. More get 429.",
)
@click.option(
    "--max-request", type=options.POSITIVE, default=1, metavar="MIB", show_default=True, help="A larger one gets 413."
)
@options.MODE
@options.ONE_ENV
def serve(
    problems: str,
    host: str,
    port: int,
    token_file: str | None,
    queue: int,
    max_request: float,
    jobs: int | None,
    ray: str | None,
    flags: dict[str, str | None],
    **chosen: Any,
) -> None:
    """Judge candidates that clients send over HTTP.

    POST /judge takes {"problem": PATH, "candidate": TEXT} and the header Authorization: Bearer TOKEN, and answers with
    the result. GET /health and /openapi.json need no token.

    Ctrl-C or SIGTERM ends it with exit 0. Exits 2 on wrong usage.
    """
    like, settings = options.split("", **chosen)
    with console.ending():
        if not all(map(find_spec, ("fastapi", "uvicorn"))):
            raise BadInput("kernvet serve needs FastAPI and uvicorn: pip install 'kernvet[serve]'.")
        from kernvet.service import app, questions, server

        token = secrets.token_urlsafe() if token_file is None else _token(token_file)
        executors.require_usable(settings := _anchored(settings), ray)
        with closing(server.bound(host, port)) as listener:
            os.chdir(problems)  # so that a result names a problem as its client did
            service = app.Service(questions.Catalogue(settings, like, flags), token, queue, int(max_request * 2**20))
            serving = server.Server(service)
            with Pool(executor := executors.executor(settings, jobs, ray), tell) as service.pool:
                service.sandbox = executor.sandbox
                listener.listen()
                _announce(listener, token if token_file is None else None, settings, executor.sandbox)
                serving.run([listener])


def _token(path: str) -> str:
    try:
        token = Path(path).read_text(encoding="utf-8-sig").strip()
    except (OSError, UnicodeError) as error:
        raise BadInput(f"--token-file {path} cannot be read: {getattr(error, 'strerror', 'not UTF-8')}.") from None
    if not (token.isascii() and token.isprintable() and len(token.split()) == 1):
        raise BadInput(f"--token-file {path} must hold one word, in ASCII.")
    return token


def _anchored(settings: Options) -> Options:
    """With paths that hold in any folder."""
    if settings.save is not None:
        require_folder(settings.save)
    plan, save = settings.plan, settings.save and os.path.abspath(settings.save)
    plan = plan if plan.against_reference else replace(plan, baseline=os.path.abspath(plan.baseline))
    paths = [os.path.abspath(path) for path in os.environ.get("PYTHONPATH", "").split(os.pathsep) if path]
    os.environ.update({"PYTHONPATH": os.pathsep.join(paths)} if paths else {})
    return replace(settings, plan=plan, save=save, sandbox_read=tuple(map(os.path.abspath, settings.sandbox_read)))


def _announce(listener: socket.socket, token: str | None, settings: Options, mechanism: str | None) -> None:
    host, port = listener.getsockname()[:2]
    if mechanism or not settings.sandbox:
        tell(terminal.CONFINEMENTS[mechanism])
    if not ipaddress.ip_address(host).is_loopback:
        tell("Other machines can connect, and the token travels unencrypted: put a proxy with TLS in front.")
    if token:
        print(f"Token: {token}")
    print(f"Listening on http://{f'[{host}]' if ':' in host else host}:{port}", flush=True)
