"""A client of phasedivd that needs only pyzmq, written from docs/protocol.md."""

import struct
import time

import zmq


def measure(run_dir: str, focused: bytes, defocused: bytes, width: int, height: int) -> dict[int, float] | None:
    """Takes little-endian uint16 pixels. Returns nm RMS by Noll index, or None for an invalid pair."""
    with zmq.Context() as context, context.socket(zmq.PUSH) as camera, context.socket(zmq.SUB) as results:
        camera.immediate, camera.linger, camera.sndtimeo, results.rcvtimeo = 1, 0, 5000, 5000
        camera.connect(f"ipc://{run_dir}/frames")
        results.connect(f"ipc://{run_dir}/coefficients")
        results.subscribe(b"")
        results.recv()  # the subscription has taken effect

        tag = 12345
        body = b"".join(plane + bytes(-len(plane) % 64) for plane in (focused, defocused))
        header = struct.pack("<4sHHIIQBBB5x", b"PDIV", 1, 1, 128, 128 + len(body), tag, 2, 0, 2)
        header += struct.pack("<q24x", time.monotonic_ns())
        camera.send(header + 2 * struct.pack("<QqqII", 0, 0, 0, width, height) + body)

        while True:
            message = results.recv()
            kind, version, header_bytes = struct.unpack_from("<HHI", message, 4)
            if (kind, version) == (2, 1) and struct.unpack_from("<Q", message, 32) == (tag,):
                first_mode, count = struct.unpack_from("<HH", message, 146)
                values = struct.unpack_from(f"<{count}f", message, header_bytes)
                return dict(enumerate(values, first_mode)) if message[64] else None
