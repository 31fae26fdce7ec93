"""A candidate's files, copied into one anonymous file for a server that cannot see them."""

import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from kernvet.results import BadInput
from kernvet.runtime.channel import Blob, Message
from kernvet.runtime.sandbox.layout import Layout

MOST_BYTES = 2**28  # the copies are held in memory


@dataclass(frozen=True)
class View:
    """What one candidate's workers see, beside what is installed."""

    files: Sequence[str] = ()  # spelled as the worker will spell them
    stand_ins: Mapping[str, str] = field(default_factory=dict)  # the text to show in place of some of them
    owner: str = ""  # two that differ in this never share a scratch folder

    def packed(self, shown: Layout) -> tuple[Message, Blob]:
        """Its `key` is the same only for the same owner, paths and contents."""
        layout, blob, folder = Layout.of(self.files), Blob(), os.getcwd()
        texts = {os.path.realpath(path): text.encode() for path, text in self.stand_ins.items()}
        digest, sizes = hashlib.sha256(), {}
        with open(blob.descriptor, "wb", closefd=False) as packed:
            for place in (place for place in layout.places if not shown.holds(place)):
                data = texts.get(place) or _read(place, MOST_BYTES - packed.tell())
                digest.update(data)
                sizes[place] = packed.write(data)
        told = {"folder": folder, "folders": [folder, *layout.folders], "links": layout.links, "files": sizes}
        digest.update(json.dumps([self.owner, told]).encode())
        return told | {"key": digest.hexdigest()}, blob.sealed()


def _read(path: str, left: int) -> bytes:
    try:
        with open(path, "rb") as file:
            if (size := os.fstat(file.fileno()).st_size) <= left:
                return file.read(size)
    except OSError as error:
        raise BadInput(f"{path} cannot be read: {error.strerror}.") from None
    raise BadInput(f"--sandbox copies {MOST_BYTES >> 20} MiB at most, and {path} is over. Name it with --sandbox-read.")
