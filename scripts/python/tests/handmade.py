"""Messages put together by the offsets in docs/protocol.md, and a publisher of them that stands in for the daemon."""

import struct
import time

import zmq
from programs import PATIENCE_S


def message(kind, header_bytes, fields, body=b""):
    """`fields` maps an offset to a format and its values."""
    header = bytearray(header_bytes)
    struct.pack_into("<4sHHII", header, 0, b"PDIV", kind, 1, header_bytes, header_bytes + len(body))
    for offset, (layout, *values) in fields.items():
        struct.pack_into("<" + layout, header, offset, *values)
    return bytes(header) + body


def block(kind, payload):
    return struct.pack("<II", kind, len(payload)) + payload + bytes(-len(payload) % 8)


def stamp(sequence, age_s):
    return {24: ("Q", sequence), 48: ("q", time.monotonic_ns() - int(age_s * 1e9)), 64: ("B", 1), 66: ("B", 1)}


def result(sequence=1, age_s=0, fields=None, blocks=b"", header_bytes=216, values=(1, 2, 3, 4, 5, 6)):
    fields = stamp(sequence, age_s) | {144: ("3H", 1, 2, len(values) // 2)} | (fields or {})
    return message(2, header_bytes, fields, struct.pack(f"<{len(values)}f", *values) + blocks)


def image(sequence=1, kind=1, fields=None, value=0):
    fields = stamp(sequence, 0) | {120: ("IIHB", 3, 2, kind, 1)} | (fields or {})
    return message(3, 192, fields, bytes(range(value, value + 6)).ljust(64, b"\0"))


def heartbeat(state=2, age_s=0, counters=(7, 5)):
    fields = {24: ("q", time.monotonic_ns() - int(age_s * 1e9)), 52: ("I", 50), 56: ("B", state), 58: ("B", 1)}
    return message(4, 96, fields | {64: ("I", len(counters))}, struct.pack(f"<{len(counters)}Q", *counters))


class Publisher:
    def __init__(self, context, endpoint):
        self.socket = context.socket(zmq.XPUB)
        self.socket.rcvtimeo, self.socket.sndhwm = 1000 * PATIENCE_S, 0
        self.socket.xpub_verbose = 1
        self.socket.bind(endpoint)
        self.endpoint = self.socket.last_endpoint.decode()

    def await_subscriber(self):
        while self.socket.recv()[0] != 1:
            pass

    def send(self, *messages):
        for each in messages:
            self.socket.send(each)
