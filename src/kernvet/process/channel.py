"""Messages between processes: JSON, and with it the anonymous files that it names."""

import errno
import json
import os
import socket
import struct
import threading
from typing import Any

from kernvet.core.codec import Blob, Garbled, encode

HEADER = struct.Struct("<QH")  # the bytes of JSON, and the number of blobs
LONGEST_MESSAGE = 64 * 2**20  # tensors travel in files, so only a broken peer sends more
MOST_BLOBS = 64  # of one message: a case has one for each call
CHUNK = 2**16  # each read allocates this much, and a larger block would be mapped anew every time


class Channel:
    """One end of a socket pair."""

    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        self._buffer, self._blobs = bytearray(), list[Blob]()
        self._sending = threading.Lock()

    def send(self, message: object) -> None:
        text, blobs = encode(message)
        data = HEADER.pack(len(text), len(blobs)) + text.encode()  # in one piece, so that the peer wakes once
        with self._sending:
            sent = socket.send_fds(self.connection, [data[:CHUNK]], [blob.descriptor for blob in blobs])
            if sent < len(data):
                self.connection.sendall(data[sent:])

    def fill(self) -> None:
        """Read what has arrived, or wait for something. Raises EOFError when the peer has gone, or Garbled."""
        try:
            data, descriptors, flags, _ = socket.recv_fds(self.connection, CHUNK, MOST_BLOBS)
        except ConnectionError as error:
            raise EOFError from error
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)
            self._blobs.append(Blob(descriptor))
        if (
            flags and flags & socket.MSG_CTRUNC and len(descriptors) < MOST_BLOBS
        ):  # our own table of descriptors is full
            raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
        if not data:
            raise EOFError
        if len(self._blobs) > MOST_BLOBS:
            self._blobs.clear()
            raise Garbled
        self._buffer += data

    def take(self) -> tuple[Any, list[Blob]] | None:
        """The next message as parsed JSON, if all of it has been read. Raises Garbled."""
        if len(self._buffer) < HEADER.size:
            return None
        length, count = HEADER.unpack_from(self._buffer)
        if length > LONGEST_MESSAGE:
            raise Garbled
        if len(self._buffer) < HEADER.size + length:
            return None
        body = self._buffer[HEADER.size : HEADER.size + length]
        del self._buffer[: HEADER.size + length]
        blobs, self._blobs = self._blobs[:count], self._blobs[count:]
        try:
            return json.loads(body), blobs
        except (ValueError, RecursionError) as error:
            raise Garbled from error

    def receive(self) -> tuple[Any, list[Blob]]:
        while (taken := self.take()) is None:
            self.fill()
        return taken
