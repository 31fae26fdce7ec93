"""What the judge tells the sandbox's server: what every worker is shown, and what one candidate's are."""

import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from kernvet.core.codec import Blob
from kernvet.core.protocol import Request
from kernvet.core.result import BadInput
from kernvet.process.reads import stamp
from kernvet.process.sandbox.installed import Layout
from kernvet.process.server import Fork

MOST_BYTES = 2**28  # the copies are held in memory


@dataclass(frozen=True)
class Shared:
    """What is in every room."""

    layout: Layout
    nodes: Sequence[str]  # of devices
    store: str  # the folder that has one of extensions for each candidate
    landlock: int = 0  # the version of its interface, if that is the mechanism


@dataclass(frozen=True)
class Caches:
    seeds: Sequence[str] = ()  # folders that a trusted process filled as its home; a scratch folder links to them
    key: str = ""  # of the candidate's own extensions in the store, if it builds any


@dataclass(frozen=True)
class Furniture:
    """A view as the server gets it: with copies in one anonymous file, since the server may not see the files."""

    key: str = ""  # the same only for the same owner, paths and contents
    folders: Sequence[str] = ("/",)  # the working one first
    links: Mapping[str, str] = field(default_factory=dict)
    sizes: Mapping[str, int] = field(default_factory=dict)  # of the files, in their order in the blob
    stand_ins: Mapping[str, str] = field(default_factory=dict)
    caches: Caches = Caches()
    files: Blob = field(default_factory=Blob)


@dataclass(frozen=True)
class Confine(Request[tuple[int, int] | str]):
    """A fork into a room. The reply has the process with which all of it ends, and the worker; or it says why not."""

    fork: Fork
    furniture: Furniture
    memory_limit: int


@dataclass(frozen=True)
class View:
    """What one candidate's workers see, beside what is installed."""

    files: Sequence[str] = ()  # spelled as the worker will spell them
    stand_ins: Mapping[str, str] = field(default_factory=dict)  # the text to show in place of some of them
    owner: str = ""  # two that differ in this never share a scratch folder
    seeds: Sequence[str] = ()
    builds: bool = False

    def packed(self, shown: Layout) -> Furniture:
        layout, blob, folder = Layout.of(self.files), Blob(), os.getcwd()
        texts = {os.path.realpath(path): text for path, text in self.stand_ins.items()}
        digests, sizes = {}, {}
        with open(blob.descriptor, "wb", closefd=False) as packed:
            for place in (place for place in layout.places if not shown.holds(place)):
                data = texts.get(place, "").encode() or _read(place, MOST_BYTES - packed.tell())
                digests[place], sizes[place] = hashlib.sha256(data).hexdigest(), packed.write(data)
        folders = [folder, *layout.folders]
        caches = Caches(self.seeds, self._key(digests) if self.builds else "")
        key = _digest([self.owner, folders, layout.links, digests])
        return Furniture(key, folders, layout.links, sizes, texts, caches, blob.sealed())

    def _key(self, digests: Mapping[str, str]) -> str:
        """Of all the code that could write there, wherever it lies: a text lies elsewhere for each job."""
        shown = {place: stamp(place) for place in map(os.path.realpath, self.files) if place not in digests}
        named = sorted((os.path.basename(place), digest) for place, digest in {**digests, **shown}.items())
        return _digest([os.path.basename(self.owner), named])


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()


def _read(path: str, left: int) -> bytes:
    try:
        with open(path, "rb") as file:
            if (size := os.fstat(file.fileno()).st_size) <= left:
                return file.read(size)
    except OSError as error:
        raise BadInput(f"{path} cannot be read: {error.strerror}.") from None
    raise BadInput(f"The sandbox copies {MOST_BYTES >> 20} MiB at most, and {path} is over. Give --sandbox-read.")
