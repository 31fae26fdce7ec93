"""Messages between the three roles: JSON, and with it at most one anonymous file of raw bytes."""

import fcntl
import json
import os
import socket
import struct
import tempfile
import threading
from typing import Any

HEADER = struct.Struct("<Q")
LONGEST_MESSAGE = 64 * 2**20  # tensors travel in files, so only a broken peer sends more
CHUNK = 2**16  # each read allocates this much, and a larger block would be mapped anew every time
CAN_SEAL = hasattr(os, "memfd_create")

Message = dict[str, Any]


class Garbled(Exception):
    """The peer sent something that is not a message."""


class Blob:
    """An anonymous file, closed when the last reference to it goes."""

    def __init__(self, descriptor: int | None = None) -> None:
        if descriptor is None and CAN_SEAL:
            descriptor = os.memfd_create("kernvet", os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING)
        elif descriptor is None:
            with tempfile.TemporaryFile() as file:
                descriptor = os.dup(file.fileno())
        self.descriptor = descriptor

    def sealed(self) -> "Blob":
        """So that one reader cannot change what the next will read."""
        if CAN_SEAL:
            fcntl.fcntl(
                self.descriptor, fcntl.F_ADD_SEALS, fcntl.F_SEAL_WRITE | fcntl.F_SEAL_GROW | fcntl.F_SEAL_SHRINK
            )
        return self

    def __del__(self, close: Any = os.close) -> None:
        if hasattr(self, "descriptor"):
            close(self.descriptor)


class Channel:
    """One end of a socket pair."""

    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        self._buffer, self._blobs = bytearray(), list[Blob]()
        self._sending = threading.Lock()

    def send(self, message: Message, *blobs: Blob) -> None:
        body = json.dumps({**message, "blobs": len(blobs)}).encode()
        data = HEADER.pack(len(body)) + body  # in one piece, so that the peer wakes once
        with self._sending:
            sent = socket.send_fds(self.connection, [data[:CHUNK]], [blob.descriptor for blob in blobs])
            if sent < len(data):
                self.connection.sendall(data[sent:])

    def fill(self) -> None:
        """Read what has arrived, or wait for something. Raises EOFError when the peer has gone."""
        try:
            data, descriptors, _, _ = socket.recv_fds(self.connection, CHUNK, 4)
        except ConnectionError as error:
            raise EOFError from error
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)
            self._blobs.append(Blob(descriptor))
        if not data:
            raise EOFError
        self._buffer += data

    def take(self) -> tuple[Message, list[Blob]] | None:
        """The next message, if all of it has been read."""
        if len(self._buffer) < HEADER.size:
            return None
        (length,) = HEADER.unpack_from(self._buffer)
        if length > LONGEST_MESSAGE:
            raise Garbled
        if len(self._buffer) < HEADER.size + length:
            return None
        body = self._buffer[HEADER.size : HEADER.size + length]
        del self._buffer[: HEADER.size + length]
        try:
            message = json.loads(body)
            count = message.pop("blobs")
            blobs, self._blobs = self._blobs[:count], self._blobs[count:]
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
            raise Garbled from error
        return message, blobs

    def receive(self) -> tuple[Message, list[Blob]]:
        while (taken := self.take()) is None:
            self.fill()
        return taken
