"""A fork server for each environment and sandbox, since a flag may be read when torch or Triton is imported."""

from collections import OrderedDict
from collections.abc import Mapping, Sequence

from kernvet.results import BadInput
from kernvet.runtime.children import Server
from kernvet.runtime.forks import ForkServer, environment_with
from kernvet.runtime.sandbox.client import SandboxServer, clean_environment
from kernvet.runtime.stock import Stock, StockedServer

MOST_SERVERS = 8  # every setting of three flags; each server holds a few hundred megabytes

Flags = Mapping[str, str | None]


class Servers:
    def __init__(self, first: Server, preload: tuple[str, ...]) -> None:
        self._first, self._preload = first, preload
        self._others: OrderedDict[object, ForkServer] = OrderedDict()

    def started(self, settings: Flags) -> Server:
        """The first server, unless the settings change something."""
        if not (changes := _changes(settings, environment_with({}))):
            return self._first
        key = frozenset(changes.items())
        server = self._others.pop(key, None) or ForkServer(self._first.device, self._preload, changes)
        self._start(key, server)
        return server

    def stocked(self, settings: Flags, stock: Stock | None) -> Server:
        if stock is None:
            return self.started(settings)
        changes = _changes(settings, environment_with({}))
        key = frozenset(changes.items()), stock
        server = self._others.pop(key, None) or StockedServer(self._first.device, self._preload, changes, stock)
        self._start(key, server)
        return server

    def sandboxed(self, settings: Flags, readable: Sequence[str]) -> SandboxServer:
        """Never the first, which the oracle forks from."""
        changes = _changes(settings, clean_environment())
        key = frozenset(changes.items()), tuple(readable)
        if not isinstance(server := self._others.pop(key, None), SandboxServer):
            server = SandboxServer(self._first.device, self._preload, changes, readable)
        self._start(key, server, ["--sandbox"])
        return server

    def _start(self, key: object, server: ForkServer, also: Sequence[str] = ()) -> None:
        self._others[key] = server
        while len(self._others) > MOST_SERVERS:
            self._others.popitem(last=False)[1].close()
        try:
            server.start()
        except BadInput as error:
            chosen = [f"{', '.join(server.settings)} so set"] if server.settings else []
            raise BadInput(f"With {' and '.join([*also, *chosen])}, {error}") from None

    def close(self) -> None:
        for server in (*self._others.values(), self._first):
            server.close()


def _changes(settings: Flags, inherited: Mapping[str, str]) -> Flags:
    return {name: value for name, value in settings.items() if inherited.get(name) != value}
