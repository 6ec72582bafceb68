"""Input past a limit on phasedivd's sockets costs it no memory, and it goes on serving."""

import contextlib
import re
import resource
import socket
from pathlib import Path

import zmq
from daemon_case import PATIENCE_S, DaemonCase

PEERS = {"frames": zmq.PUSH, "control": zmq.DEALER} | dict.fromkeys(
    ("coefficients", "images", "previews", "pairs"), zmq.XSUB
)


def peak_mib(process):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) >> 10


class Sockets(DaemonCase):
    def test_each_socket_hangs_up_on_a_huge_message_unread(self):
        self.configure("service = { max_message_bytes = 1000000; };")
        daemon = self.start_daemon()
        before_mib, huge = peak_mib(daemon), b"x" * (65 << 20)
        for role, kind in PEERS.items():
            with self.subTest(role):
                peer = self.socket(kind)
                with peer.get_monitor_socket(zmq.EVENT_DISCONNECTED) as monitor:
                    peer.connect(self.endpoint(role))
                    peer.send(huge, copy=False)
                    self.assertTrue(monitor.poll(1000 * PATIENCE_S))
                    peer.disable_monitor()
        self.connect()
        self.assertLess(peak_mib(daemon) - before_mib, 32)

    def test_it_takes_more_connections_than_its_soft_limit_on_files(self):
        _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        self.start_daemon(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (128, hard)))
        with contextlib.ExitStack() as stack:
            for _ in range(300):
                peer = stack.enter_context(socket.socket(socket.AF_UNIX))
                peer.settimeout(PATIENCE_S)
                peer.connect(str(self.run_dir / "images"))
                self.assertEqual(peer.recv(1), b"\xff")  # ZeroMQ's greeting
            self.connect()
