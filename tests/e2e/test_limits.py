"""Input past a limit is refused unread: on phasedivd's sockets, which go on serving, and in files."""

import contextlib
import gzip
import re
import resource
import socket
from pathlib import Path

import fitsfile
import zmq
from command_case import ROOT, CommandCase
from daemon_case import PATIENCE_S
from stream_case import StreamCase

PEERS = {"frames": zmq.PUSH, "control": zmq.DEALER} | dict.fromkeys(
    ("coefficients", "images", "previews", "pairs"), zmq.XSUB
)


def peak_mib(process):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) >> 10


class Sockets(StreamCase):
    @contextlib.contextmanager
    def cut_off(self, role: str):
        """Gives a client, on which the daemon must hang up."""
        peer = self.socket(PEERS[role])
        peer.sndhwm = 0
        with peer.get_monitor_socket(zmq.EVENT_DISCONNECTED) as monitor:
            peer.connect(self.endpoint(role))
            yield peer
            self.assertTrue(monitor.poll(1000 * PATIENCE_S))
            peer.disable_monitor()
        peer.close()

    def is_greeted(self, role: str) -> bool:
        """The connection stays open until the test ends."""
        peer = self.enterContext(socket.socket(socket.AF_UNIX))
        peer.settimeout(PATIENCE_S)
        peer.connect(str(self.run_dir / role))
        return peer.recv(1) == b"\xff"

    def test_each_socket_hangs_up_on_a_huge_message_unread(self):
        self.configure("service = { max_message_bytes = 1000000; };")
        daemon = self.start_daemon()
        before_mib, huge = peak_mib(daemon), b"x" * (65 << 20)
        for role in PEERS:
            with self.subTest(role), self.cut_off(role) as peer:
                peer.send(huge, copy=False)
        self.connect()
        self.assertLess(peak_mib(daemon) - before_mib, 32)

    def test_it_takes_more_connections_than_its_soft_limit_on_files(self):
        _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        self.start_daemon(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (128, hard)))
        self.assertTrue(all(self.is_greeted("images") for _ in range(300)))
        self.connect()

    def test_clients_past_a_sockets_share_of_the_files_are_refused_and_the_rest_served(self):
        self.prepare_pairs()
        self.start_daemon(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (248, 248)))
        self.connect()
        for role, served in {"images": 20, "coefficients": 19, "frames": 19, "control": 100}.items():
            self.assertEqual(sum(self.is_greeted(role) for _ in range(100)), served, role)
        self.assert_right(self.ask(self.message(0)))
        self.ctl("pause")
        self.assertGreaterEqual(self.ctl("status")["counters"]["refused_clients"], 320)

    def test_a_message_of_many_parts_and_endless_subscriptions_are_cut_off(self):
        self.prepare_pairs()
        daemon = self.start_daemon()
        before_mib = peak_mib(daemon)
        for role, part in {"frames": bytes(1 << 20), "control": bytes(1000)}.items():
            with self.subTest(role), self.cut_off(role) as peer:
                peer.send_multipart([part] * 600, copy=False)
        with self.cut_off("images") as peer:
            for number in range(2000):
                peer.send(b"\1%d" % number)
        self.assertLess(peak_mib(daemon) - before_mib, 200)
        self.connect()
        self.assert_right(self.ask(self.message(0)))
        self.heartbeat(lambda beat: beat.counters["refused_clients"] >= 3)


class Files(CommandCase):
    def test_a_gzipped_file_is_judged_by_its_header_before_it_is_unpacked(self):
        """Each is cut short, which only unpacking it would show."""
        for axes, words in {(20000, 200, 2): "the limit is 16384", (4096, 4096, 300): "more than 16 GiB"}.items():
            keys = {"SIMPLE": True, "BITPIX": -32, "NAXIS": 3} | {f"NAXIS{n}": size for n, size in enumerate(axes, 1)}
            self.write("big.fits.gz", gzip.compress(fitsfile.header(keys) + bytes(20 << 20))[:-100])
            self.assert_refused(["solve", "-c", "sensor.cfg", "big.fits.gz"], words)

    def test_a_huge_tile_is_refused(self):
        keys = {"XTENSION": "BINTABLE", "BITPIX": 8, "NAXIS": 2, "NAXIS1": 0, "NAXIS2": 0, "PCOUNT": 0, "GCOUNT": 1}
        self.write("tiled.fz", fitsfile.primary() + fitsfile.header(keys | {"ZTILE1": 10**6, "ZTILE2": 1000}))
        self.assert_refused(["solve", "-c", "sensor.cfg", "tiled.fz"], "tiles of 1000000000 pixels")

    def test_a_recording_is_not_taken_for_frames(self):
        recording = str(ROOT / "tests/fixtures/recording-1.fits")
        self.assert_refused(["calibrate", "geometry", "-c", "sensor.cfg", recording], "is a recording")
