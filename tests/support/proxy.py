"""A bad network between two processes on loopback."""

import collections
import contextlib
import socket
import threading

UP, DOWN = "to the owner", "from the owner"

# ZeroMQ's framing (ZMTP 3): a greeting, then frames of a flags byte, a size and a body.
_GREETING_BYTES = 64
_MORE, _LONG, _COMMAND = 1, 2, 4


def _read_exactly(stream, size):
    data = stream.read(size)
    if len(data) < size:
        raise ConnectionAbortedError
    return data


def _read_message(stream):
    pieces = []
    while True:
        flags = _read_exactly(stream, 1)
        size = _read_exactly(stream, 8 if flags[0] & _LONG else 1)
        pieces += [flags, size, _read_exactly(stream, int.from_bytes(size))]
        if not flags[0] & _MORE:
            return b"".join(pieces)


def _shut(*sockets):
    for each in sockets:
        with contextlib.suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)


class Proxy:
    """Forwards the connections to `address` to the owner at `target`, from `with` to the end of the block.

    Attributes:
        tamper: tamper(direction, message) gives the messages to deliver in that one's place.
        passed: How many messages have come through, by direction.
        connections: How many it has accepted.
        cuts: How many connections `cut` has broken.
    """

    def __init__(self, target):
        host, _, port = target.rpartition(":")
        self._target = (host, int(port))
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self.tamper = lambda direction, message: [message]
        self.passed = collections.Counter()
        self.connections = 0
        self.cuts = 0
        self._flowing = threading.Event()
        self._flowing.set()
        self._lock = threading.Lock()
        self._links = []
        self._acceptor = threading.Thread(target=self._accept, daemon=True)

    def __enter__(self):
        self._acceptor.start()
        return self

    def __exit__(self, *_):
        _shut(self._listener)
        self._acceptor.join()
        self._listener.close()
        self.cut()
        self.release()

    def hold(self):
        """Delays all messages until `release`."""
        self._flowing.clear()

    def release(self):
        self._flowing.set()

    @property
    def holding(self):
        return not self._flowing.is_set()

    def cut(self):
        """Breaks the open connections, which loses whatever is on its way. New ones are accepted."""
        with self._lock:
            for link in self._links:
                _shut(*link)
            self.cuts += len(self._links)
            self._links.clear()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=self._listener.accept()[:1], daemon=True).start()

    def _serve(self, near):
        with near, contextlib.suppress(OSError), socket.create_connection(self._target) as far:
            link = (near, far)
            with self._lock:
                self._links.append(link)
                self.connections += 1
            replies = threading.Thread(target=self._pump, args=(far, near, DOWN), daemon=True)
            replies.start()
            self._pump(near, far, UP)
            replies.join()
            with self._lock:
                self._links = [other for other in self._links if other is not link]

    def _pump(self, source, sink, direction):
        with contextlib.suppress(OSError), source.makefile("rb") as stream:
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            left = _GREETING_BYTES  # each side sends a part of it, and waits for the other's
            while left and (piece := stream.read1(left)):
                sink.sendall(piece)
                left -= len(piece)
            while True:
                message = _read_message(stream)
                if message[0] & _COMMAND:
                    sink.sendall(message)
                    continue
                messages = self.tamper(direction, message)
                self._flowing.wait()
                for each in messages:
                    sink.sendall(each)
                self.passed[direction] += 1
        _shut(source, sink)
