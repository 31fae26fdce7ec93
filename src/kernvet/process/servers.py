"""A fork server for each environment and sandbox, since a flag may be read when torch or Triton is imported."""

from collections import OrderedDict
from collections.abc import Mapping, Sequence

from kernvet.core.result import BadInput
from kernvet.process.child import Server
from kernvet.process.descriptors import require_descriptors
from kernvet.process.forks import REPLY_SECONDS, ForkServer, environment_with
from kernvet.process.sandbox import mechanisms
from kernvet.process.sandbox.client import SandboxServer, clean_environment
from kernvet.process.server import Stock

IMPORT_SECONDS = 300.0  # generous, since the judge has already come through the same imports
MOST_SERVERS = 8  # every setting of three flags; each server holds a few hundred megabytes

Flags = Mapping[str, str | None]


# A fork server that has imported a suite's libraries, so that the oracle and each new worker need not.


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
            return self._ask(stock)
        except (EOFError, OSError):
            return False
        finally:
            self._channel.connection.settimeout(REPLY_SECONDS)


class Servers:
    def __init__(self, first: Server, preload: tuple[str, ...]) -> None:
        require_descriptors()
        self._first, self._preload = first, preload
        self._common: Flags = getattr(first, "settings", {})  # such as which GPU they see
        self._others: OrderedDict[object, ForkServer] = OrderedDict()

    def started(self, settings: Flags) -> Server:
        """The first server, unless the settings change something."""
        if not (changes := _changes(settings, environment_with({}))):
            return self._first
        key = frozenset(changes.items())
        server = self._others.pop(key, None) or ForkServer(
            self._first.device, self._preload, {**self._common, **changes}
        )
        self._start(key, server)
        return server

    def stocked(self, settings: Flags, stock: Stock | None) -> Server:
        if stock is None:
            return self.started(settings)
        changes = _changes(settings, environment_with({}))
        key = frozenset(changes.items()), stock
        server = self._others.pop(key, None) or StockedServer(
            self._first.device, self._preload, {**self._common, **changes}, stock
        )
        self._start(key, server)
        return server

    def sandboxed(self, settings: Flags, readable: Sequence[str]) -> SandboxServer:
        """Never the first, which the oracle forks from."""
        changes, mechanism = _changes(settings, clean_environment()), mechanisms.require(readable)
        key = frozenset(changes.items()), mechanism, tuple(readable)
        if not isinstance(server := self._others.pop(key, None), SandboxServer):
            server = SandboxServer(self._first.device, self._preload, changes, mechanism, readable)
        self._start(key, server, ["the sandbox"])
        return server

    def _start(self, key: object, server: ForkServer, also: Sequence[str] = ()) -> None:
        self._others[key] = server
        while len(self._others) > MOST_SERVERS:
            self._others.popitem(last=False)[1].close()
        try:
            server.start()
        except BadInput as error:
            chosen = [f"{', '.join(server.settings)} so set"] if server.settings else []
            raise BadInput(f"With {' and '.join([*also, *chosen])}, {error}", remedy=error.remedy) from None

    def close(self) -> None:
        for server in (*self._others.values(), self._first):
            server.close()


def _changes(settings: Flags, inherited: Mapping[str, str]) -> Flags:
    return {name: value for name, value in settings.items() if inherited.get(name) != value}
