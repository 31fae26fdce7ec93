"""Bytes on disk that only the holder of their secret can read or write, in a folder of bounded size.

Whatever goes wrong with the disk, or with an entry, costs only that entry.
"""

import fcntl
import hashlib
import hmac
import os
import re
from contextlib import suppress
from io import FileIO
from pathlib import Path

import numpy

BOUND = 2**30
LARGEST = 2**26  # one entry, which is in memory several times over while it is read
LEAST_CHARGE = 2**16  # what a smaller entry counts for, so that the folder is soon listed
AFTER_EVICTION = 7 / 8  # of the bound, so that it is seldom listed
NONCE, TAG = 16, 32
ENTRY = re.compile("[0-9a-f]{64}")


class Vault:
    """An entry's name is a SHA-256 in hex. Readers take no lock, and nobody waits for one."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def has(self, name: str) -> bool:
        return os.path.isfile(self.folder / name)

    def is_writable(self) -> bool:
        with suppress(OSError):
            self.folder.mkdir(0o700, parents=True, exist_ok=True)
            return os.access(self.folder, os.W_OK)
        return False

    def read(self, name: str, secret: bytes) -> bytes | None:
        with suppress(OSError), self._open(name, os.O_RDONLY) as file:
            stored = file.read(min(os.fstat(file.fileno()).st_size, LARGEST + NONCE + TAG))
            if (content := _opened(stored or b"", secret)) is not None:
                with suppress(OSError):
                    os.utime(file.fileno())
                return content
        return None

    def write(self, name: str, secret: bytes, content: bytes) -> None:
        """The tally is raised first, so a kill can only leave it too high. The next listing corrects that."""
        if len(content) > LARGEST:
            return
        stored = _sealed(content, secret)
        with suppress(OSError), self._open("tally", os.O_RDWR | os.O_CREAT) as tally:
            fcntl.flock(tally, fcntl.LOCK_EX | fcntl.LOCK_NB)
            told, charge = os.pread(tally.fileno(), 20, 0), max(len(stored), LEAST_CHARGE)
            known = told.isdigit() and int(told) + charge <= BOUND
            held = int(told) if known else self._evict(AFTER_EVICTION * BOUND - charge)
            os.pwrite(tally.fileno(), b"%020d" % (held + charge), 0)
            self._put(name, stored)

    def _put(self, name: str, stored: bytes) -> None:
        """Under the lock, so there is one draft, and the next writer removes what a kill leaves of it."""
        draft = self.folder / "draft"
        draft.unlink(missing_ok=True)
        try:
            with self._open(draft.name, os.O_WRONLY | os.O_CREAT | os.O_EXCL) as file:
                written = file.write(stored)
            if written == len(stored):
                draft.replace(self.folder / name)
        finally:
            draft.unlink(missing_ok=True)

    def _evict(self, room: float) -> int:
        """Remove the entries that were used longest ago. Returns what the others count for."""
        entries = [(path.lstat(), path) for path in self.folder.iterdir() if ENTRY.fullmatch(path.name)]
        held = sum(max(status.st_size, LEAST_CHARGE) for status, _ in entries)
        for status, path in sorted(entries, key=lambda entry: entry[0].st_mtime_ns):
            if held <= room:
                break
            path.unlink(missing_ok=True)
            held -= max(status.st_size, LEAST_CHARGE)
        return held

    def _open(self, name: str, flags: int) -> FileIO:
        """Neither through a link, nor waiting for a pipe."""
        flags |= os.O_NOFOLLOW | os.O_NONBLOCK
        mode = "r" if flags & os.O_ACCMODE == os.O_RDONLY else "r+"
        return FileIO(self.folder / name, mode, opener=lambda path, _: os.open(path, flags, 0o600))


def _sealed(content: bytes, secret: bytes) -> bytes:
    nonce = os.urandom(NONCE)
    body = nonce + _masked(content, secret, nonce)
    return _tag(body, secret) + body


def _opened(stored: bytes, secret: bytes) -> bytes | None:
    tag, body = stored[:TAG], stored[TAG:]
    return _masked(body[NONCE:], secret, body[:NONCE]) if hmac.compare_digest(tag, _tag(body, secret)) else None


def _tag(body: bytes, secret: bytes) -> bytes:
    return hmac.digest(b"tag" + secret, body, "sha256")


def _masked(data: bytes, secret: bytes, nonce: bytes) -> bytes:
    """Its own inverse. Python has no cipher, but SHAKE of a key and a nonce is a stream cipher."""
    stream = hashlib.shake_128(b"mask" + secret + nonce).digest(len(data))
    return (numpy.frombuffer(data, numpy.uint8) ^ numpy.frombuffer(stream, numpy.uint8)).tobytes()
