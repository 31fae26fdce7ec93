"""This process's connection to Ray, which all its judges share."""

import logging
import signal
import threading
from typing import Any

from kernvet.results import BadInput

_lock = threading.Lock()
_holders: set["Connection"] = set()  # of a connection that we made; the user's own is the user's to end


class Connection:
    def __init__(self, ray: Any, address: str) -> None:
        self._ray, self.exceptions = ray, ray.exceptions
        with _lock:
            if not ray.is_initialized():
                _holders.clear()
                _attach(ray, address)
                _holders.add(self)
            elif _holders:
                _holders.add(self)

    def require(self) -> None:
        """Before each call: without a connection, Ray would start a cluster on this machine."""
        if not self._ray.is_initialized():
            raise BadInput("The connection to Ray was shut down.")

    @property
    def ray(self) -> Any:
        self.require()
        return self._ray

    def close(self) -> None:
        with _lock:
            if _holders == {self}:
                self._ray.shutdown()
            _holders.discard(self)


def _attach(ray: Any, address: str) -> None:
    handler = signal.getsignal(signal.SIGTERM)
    try:
        ray.init(address=address, log_to_driver=False, logging_level=logging.ERROR)
    except Exception as error:
        raise BadInput(f"The Ray cluster at {address} cannot be reached: {error}") from None
    finally:
        if threading.current_thread() is threading.main_thread() and handler is not None:
            signal.signal(signal.SIGTERM, handler)  # Ray puts its own there
