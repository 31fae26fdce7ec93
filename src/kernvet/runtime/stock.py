"""A fork server that has imported a suite's libraries, so that the oracle and each new worker need not."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass

from kernvet.runtime.forks import REPLY_SECONDS, ForkServer

IMPORT_SECONDS = 300.0  # generous, since the judge has already come through the same imports


@dataclass(frozen=True)
class Stock:
    imports: str  # the statements
    folders: tuple[str, ...]  # that are searched first


class StockedServer(ForkServer):
    """If the imports fail, or leave it unfit to fork, it starts again without them. The workers then import them."""

    def __init__(self, device: str, preload: tuple[str, ...], settings: Mapping[str, str | None], stock: Stock) -> None:
        super().__init__(device, preload, settings)
        self._stock: Stock | None = stock

    def start(self) -> None:
        before = self._process
        super().start()
        if self._stock and self._process is not before and not self._takes(self._stock):
            self._stock, self._ready = None, False
            self.close()
            super().start()

    def _takes(self, stock: Stock) -> bool:
        self._channel.connection.settimeout(IMPORT_SECONDS)
        try:
            return bool(self._ask({"verb": "stock", **asdict(stock)})["taken"])
        except (EOFError, OSError):
            return False
        finally:
            self._channel.connection.settimeout(REPLY_SECONDS)
