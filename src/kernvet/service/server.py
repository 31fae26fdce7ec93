"""Listens, until a signal says to stop."""

import asyncio
import socket
from types import FrameType

import uvicorn

from kernvet.core.result import BadInput
from kernvet.service.app import Service, application

GRACE_SECONDS = 5.0  # for the requests that were taken, which is half of what `docker stop` waits
PARTING_SECONDS = 3.0  # then, for the answers to go out


def bound(host: str, port: int) -> socket.socket:
    """It does not listen yet, so that a client is refused while the jobs start, and not kept waiting."""
    try:
        family, kind, protocol, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.socket(family, kind, protocol)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
    except (OSError, UnicodeError) as error:
        raise BadInput(f"kernvet cannot listen on {host}:{port}: {getattr(error, 'strerror', error)}.") from None
    return listener


class Server(uvicorn.Server):
    def __init__(self, service: Service) -> None:
        patience = int(GRACE_SECONDS + PARTING_SECONDS)
        super().__init__(uvicorn.Config(application(service), log_level="error", timeout_graceful_shutdown=patience))
        self._service = service

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """uvicorn would raise the signal again at its end, and this is how a service is meant to stop."""
        self.should_exit = True

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        ending = asyncio.create_task(super().shutdown(sockets))
        await asyncio.wait([ending], timeout=GRACE_SECONDS)
        await asyncio.gather(asyncio.to_thread(self._service.pool.close), ending)
