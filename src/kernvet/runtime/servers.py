"""A fork server for each environment, since a flag may be read when torch or Triton is imported."""

from collections import OrderedDict
from collections.abc import Mapping

from kernvet.results import BadInput
from kernvet.runtime.children import Server
from kernvet.runtime.forks import ForkServer, environment_with

MOST_SERVERS = 8  # every setting of three flags; each server holds a few hundred megabytes


class Servers:
    def __init__(self, first: Server, preload: tuple[str, ...]) -> None:
        self._first, self._preload = first, preload
        self._others: OrderedDict[frozenset[tuple[str, str | None]], ForkServer] = OrderedDict()

    def started(self, settings: Mapping[str, str | None]) -> Server:
        """The first server, unless the settings change something."""
        inherited = environment_with({})
        changes = {name: value for name, value in settings.items() if inherited.get(name) != value}
        if not changes:
            return self._first
        key = frozenset(changes.items())
        server = self._others.pop(key, None) or ForkServer(self._first.device, self._preload, changes)
        self._others[key] = server
        while len(self._others) > MOST_SERVERS:
            self._others.popitem(last=False)[1].close()
        try:
            server.start()
        except BadInput as error:
            raise BadInput(f"With {', '.join(changes)} so set, {error}") from None
        return server

    def close(self) -> None:
        for server in (*self._others.values(), self._first):
            server.close()
