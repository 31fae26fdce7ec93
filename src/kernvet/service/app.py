"""The routes, and what a request must pass before it is judged."""

import asyncio
import json
import secrets
from collections.abc import Iterator
from concurrent.futures import CancelledError, Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Annotated, Any

from fastapi import Depends, FastAPI, HTTPException, Request, Response
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import ValidationError
from starlette.requests import ClientDisconnect

from kernvet.api.judge import Judged
from kernvet.batch.executor import Submission
from kernvet.batch.pool import Pool
from kernvet.core import __version__
from kernvet.core.result import BadInput, Result
from kernvet.records.homes import Home
from kernvet.reports.feedback import feedback
from kernvet.service.questions import Catalogue, NoSuchProblem, Question

UPLOAD_SECONDS = 30.0  # a request holds its place in the queue from its first byte
RETRY_SECONDS = "1"
LISTED_ERRORS = 5
STOPPING = "The server is shutting down."
REFUSALS = {
    401: "The token is missing or wrong.",
    404: "There is no such problem.",
    408: "The request came too slowly.",
    413: "The request is too large.",
    422: "The request is malformed.",
    429: "The queue is full. Try again after Retry-After seconds.",
    503: "The server is shutting down, or has no job left.",
}


@dataclass(frozen=True)
class Health:
    status: str
    version: str
    sandbox: str | None
    jobs: int
    pending: int  # requests that are being judged, or wait


@dataclass
class Service:
    catalogue: Catalogue
    token: str
    places: int  # for requests that wait for a job
    most_bytes: int
    pool: Pool = field(init=False)  # it comes after the routes, since its threads and FastAPI must not import at once
    sandbox: str | None = None
    pending: int = 0

    def admit(self, given: HTTPAuthorizationCredentials | None) -> None:
        if not (given and secrets.compare_digest(given.credentials.encode("latin-1"), self.token.encode())):
            raise HTTPException(401, REFUSALS[401], {"WWW-Authenticate": "Bearer"})

    async def answer(self, request: Request) -> bytes:
        with self._place():
            task = await self._task(await self._body(request))
            result = await self._result(task, request)
        fields = result.to_json() | {"feedback": feedback(result)}
        return Home().in_json(json.dumps(fields, separators=(",", ":")).encode())

    @contextmanager
    def _place(self) -> Iterator[None]:
        if self.pool.jobs and self.pending >= self.pool.jobs + self.places:
            raise HTTPException(429, REFUSALS[429], {"Retry-After": RETRY_SECONDS})
        self.pending += 1
        try:
            yield
        finally:
            self.pending -= 1

    async def _body(self, request: Request) -> bytearray:
        body = bytearray()
        with suppress(TimeoutError):
            async with asyncio.timeout(UPLOAD_SECONDS):
                async for part in request.stream():
                    body += part
                    if len(body) > self.most_bytes:
                        raise HTTPException(413, f"A request has at most {self.most_bytes:,} bytes.")
            return body
        raise HTTPException(408, REFUSALS[408])

    async def _task(self, body: bytearray) -> Submission:
        try:
            question = Question.model_validate_json(body.removeprefix(b"\xef\xbb\xbf"))
            return await asyncio.to_thread(self.catalogue.task, question)
        except ValidationError as error:
            faults = (f"{'.'.join(map(str, e['loc']))[:200] or 'body'}: {e['msg']}" for e in error.errors())
            raise HTTPException(422, "; ".join(list(faults)[:LISTED_ERRORS])) from None
        except BadInput as error:
            raise HTTPException(404 if isinstance(error, NoSuchProblem) else 422, Home().in_text(str(error))) from None

    async def _result(self, task: Submission, request: Request) -> Result:
        future, ended, loop = Future[Result](), asyncio.Event(), asyncio.get_running_loop()
        future.add_done_callback(lambda _: loop.is_closed() or loop.call_soon_threadsafe(ended.set))
        try:
            self.pool.submit([(task, future)])
        except (BadInput, RuntimeError) as error:
            raise HTTPException(503, str(error)) from None
        leaving = asyncio.ensure_future(request.receive())  # after the body, only a disconnection comes
        leaving.add_done_callback(lambda _: ended.set())
        try:
            await ended.wait()
            return future.result(timeout=0)
        except TimeoutError:
            raise ClientDisconnect from None
        except (BadInput, CancelledError) as error:
            raise HTTPException(503, str(error) or STOPPING) from None
        finally:
            leaving.cancel()
            if not future.done():
                self.pool.abandon(future)


def application(service: Service) -> FastAPI:
    """FastAPI's pages of documentation are left out, since they load scripts from elsewhere."""
    app = FastAPI(title="kernvet", version=__version__, docs_url=None, redoc_url=None)
    responses: dict[int | str, dict[str, Any]] = {code: {"description": text} for code, text in REFUSALS.items()}

    @app.get("/health", responses={503: {"description": "No job is left."}})
    async def health(response: Response) -> Health:
        """It needs no token."""
        response.status_code = 200 if service.pool.jobs else 503
        return Health(
            "ok" if service.pool.jobs else "failed", __version__, service.sandbox, service.pool.jobs, service.pending
        )

    @app.post("/judge", response_model=Judged, responses=responses, openapi_extra=_request_body())
    async def judge(
        request: Request, given: Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]
    ) -> Response:
        """Judges one candidate, and answers when it has a verdict. A number that is not finite comes as a string."""
        service.admit(given)
        try:
            return Response(await service.answer(request), media_type="application/json")
        except ClientDisconnect:
            return Response(status_code=499)  # nobody reads it

    return app


def _request_body() -> dict[str, Any]:
    """The route reads its own body, after the token and the queue have let it in."""
    schema = Question.model_json_schema()
    schema["properties"]["options"] = schema.pop("$defs")["TaskOptions"]
    return {"requestBody": {"required": True, "content": {"application/json": {"schema": schema}}}}
