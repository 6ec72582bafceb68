"""Who can reach phasedivd: the modes of its files, and keys over TCP."""

import contextlib
import os
import shutil
import socket
import stat
import subprocess
import sys
import unittest
from pathlib import Path

import zmq
import zmq.auth
from command_case import PHASEDIV
from daemon_case import PATIENCE_S, PHASEDIVD, QUICK_HEARTBEAT, DaemonCase
from zmq.utils.monitor import recv_monitor_message

EXIT_CONFIG = 78
KEYS = 'key_file = "sensor.key_secret"; allowed_keys = "allowed";'
ROLES = ("frames", "coefficients", "images", "previews", "pairs", "control")
NOBODY = 65534


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


class AccessCase(DaemonCase):
    def keygen(self, *names):
        for name in names:
            self.succeeds("keygen", name)

    def configure_tcp(self, extra, host="127.0.0.1", roles=ROLES):
        with contextlib.ExitStack() as stack:
            holders = {role: stack.enter_context(socket.create_server(("127.0.0.1", 0))) for role in roles}
            self.ports = {role: holder.getsockname()[1] for role, holder in holders.items()}
        endpoints = "".join(f'{role} = "tcp://{host}:{port}"; ' for role, port in self.ports.items())
        self.configure(QUICK_HEARTBEAT + f"sockets = {{ {endpoints}{extra} }};")

    def assert_watch_says(self, keys, words):
        with (self.folder / "watch.log").open("w") as log:
            watch = self.spawn(PHASEDIV, "watch", "-c", "sensor.cfg", *keys, stderr=log)
        self.wait_until(lambda: words in (self.folder / "watch.log").read_text(), f"watch to say '{words}'")
        watch.kill()

    def assert_config_refused(self, *words):
        command = [PHASEDIVD, "-c", "sensor.cfg", "--null-solver", *self.place]
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, timeout=PATIENCE_S, check=False)
        self.assertEqual(done.returncode, EXIT_CONFIG, done.stderr)
        self.assertFalse(self.run_dir.exists(), "it claimed its sockets first")
        for word in words:
            self.assertIn(word, done.stderr)


class Keygen(AccessCase):
    def test_pyzmq_reads_the_pair_and_only_its_owner_reads_the_secret(self):
        printed = self.phasediv("keygen", "a b", umask=0).stdout
        public, secret = zmq.auth.load_certificate(self.folder / "a b.key_secret")
        self.assertEqual(zmq.curve_public(secret), public)
        self.assertEqual(zmq.auth.load_certificate(self.folder / "a b.key"), (public, None))
        self.assertEqual((mode(self.folder / "a b.key_secret"), mode(self.folder / "a b.key")), (0o600, 0o644))
        self.assertIn(public.decode(), printed)
        self.assertNotIn(secret.decode(), printed)

    def test_it_replaces_neither_file_and_leaves_no_half(self):
        for name, kept in [("a", "a.key"), ("b", "b.key_secret")]:
            self.write(kept, "precious")
            self.assert_refused(["keygen", name], kept, "never replaced")
            self.assertEqual([path.read_text() for path in self.folder.glob(f"{name}.*")], ["precious"])

    def test_a_wrong_name_is_explained(self):
        for arguments in ([], [""], ["keys/"], ["a.key"], ["a", "b"]):
            self.assert_refused(["keygen", *arguments], status=2)
        self.assert_refused(["keygen", "missing/a"], "No such file")


class Files(AccessCase):
    def start_with_lanes(self, umask):
        lanes = {role: f"phasediv-test-{os.getpid()}-{role}" for role in ("frames", "coefficients")}
        self.configure("sockets = { " + "".join(f'{role} = "shm://{name}"; ' for role, name in lanes.items()) + "};")
        return self.start_daemon(umask=umask), [Path("/dev/shm", name) for name in lanes.values()]

    def test_they_are_for_owner_and_group_whatever_the_umask(self):
        for umask in (0, 0o077):
            daemon, lanes = self.start_with_lanes(umask)
            self.assertEqual(mode(self.run_dir), 0o750)
            self.assertEqual({mode(path) for path in self.run_dir.iterdir() if path.is_socket()}, {0o770})
            self.assertEqual({mode(path) for path in [*lanes, *self.run_dir.glob("*.lock")]}, {0o660})
            self.stop_if_running(daemon)
            shutil.rmtree(self.run_dir)

    @unittest.skipUnless(os.geteuid() == 0, "only root can act as another user")
    def test_another_user_gets_in_only_through_the_group(self):
        self.folder.chmod(0o755)
        self.run_dir.mkdir()
        self.run_dir.chmod(0o755)  # so that the files' own modes decide
        _, lanes = self.start_with_lanes(0)
        for attempt in (
            f"import socket; socket.socket(socket.AF_UNIX).connect('{self.run_dir}/images')",
            f"open('{self.run_dir}/images.lock')",
            f"open('{lanes[0]}')",
        ):
            for group in (NOBODY, os.getegid()):
                as_nobody = {"user": NOBODY, "group": group, "extra_groups": [], "cwd": "/"}
                command = [os.path.realpath(sys.executable), "-ISc", attempt]
                done = subprocess.run(command, capture_output=True, text=True, check=False, **as_nobody)
                self.assertEqual("PermissionError" in done.stderr, group == NOBODY, done.stderr)
                self.assertEqual(done.returncode != 0, group == NOBODY, done.stderr)


class Policy(AccessCase):
    def test_every_socket_beyond_loopback_needs_keys(self):
        for role in ROLES:
            with self.subTest(role):
                self.configure_tcp("", "*", [role])
                self.assert_config_refused(f"sockets.{role}", "keygen", "insecure")

    def test_half_a_setup_is_refused(self):
        self.keygen("sensor")
        for extra, word in [
            ('key_file = "sensor.key_secret";', "allowed_keys is missing"),
            ('allowed_keys = "allowed";', "key_file is missing"),
            (KEYS + "insecure = true;", "contradicts"),
            (KEYS, "cannot open the folder"),
            (KEYS.replace(".key_secret", ".key"), "only a public key"),
            ('pairs = "tcp://127.0.0.1:5550?key=sensor.key_secret";', "'?'"),
        ]:
            with self.subTest(extra):
                self.configure_tcp(extra, roles=["frames"])
                self.assert_config_refused(word)

    def test_files_that_are_open_to_all_are_refused(self):
        self.keygen("sensor")
        self.configure_tcp(KEYS)
        (self.folder / "allowed").mkdir()
        (self.folder / "allowed").chmod(0o777)
        self.assert_config_refused("sockets.allowed_keys", "any user")
        (self.folder / "sensor.key_secret").chmod(0o604)
        self.assert_config_refused("sockets.key_file", "chmod 600")

    def test_insecure_serves_anyone_and_says_so(self):
        self.keygen("loop")
        self.configure_tcp("insecure = true;", "*", ["coefficients"])
        self.start_daemon()
        self.assertIn("open to the network", self.log())
        self.connect(coefficients=f"tcp://127.0.0.1:{self.ports['coefficients']}")
        keys = ["--key", "loop.key_secret", "--server-key", "loop.key"]
        self.assert_watch_says(keys, "has no sockets.key_file")


class Keys(AccessCase):
    def setUp(self):
        super().setUp()
        self.keygen("sensor", "loop", "stranger")
        self.allowed = self.folder / "allowed"
        self.allowed.mkdir()
        shutil.copy(self.folder / "loop.key", self.allowed)
        self.configure_tcp(KEYS)

    def client(self, kind, role, key="loop", server="sensor"):
        """A socket, and the event that ended its first handshake."""
        client = self.socket(kind)
        if key:
            client.curve_publickey, client.curve_secretkey = zmq.auth.load_certificate(
                self.folder / f"{key}.key_secret"
            )
            client.curve_serverkey, _ = zmq.auth.load_certificate(self.folder / f"{server}.key")
        if kind == zmq.SUB:
            client.subscribe(b"")
        client.immediate = False  # so that a refused camera has something waiting to go
        failed = zmq.EVENT_HANDSHAKE_FAILED_AUTH | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL
        ends = zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL | failed
        monitor = client.get_monitor_socket(ends, f"inproc://monitor-{len(self.sockets)}")
        monitor.rcvtimeo = 1000 * PATIENCE_S
        client.connect(f"tcp://127.0.0.1:{self.ports[role]}")
        if kind != zmq.SUB:
            command = b"status" if (key, server) == ("loop", "sensor") else b"pause"
            with contextlib.suppress(zmq.Again):
                client.send(b'{"command": "%s"}' % command, zmq.DONTWAIT)
        event = recv_monitor_message(monitor)["event"]
        client.disable_monitor()
        monitor.close(0)
        return client, event

    def is_admitted(self, *arguments):
        return self.client(*arguments)[1] == zmq.EVENT_HANDSHAKE_SUCCEEDED

    def assert_nothing_came_in(self):
        """The one message that the daemon counts is that of a listed camera, sent now; and it is not paused."""
        self.results, _ = self.client(zmq.SUB, "coefficients")
        self.assertTrue(self.is_admitted(zmq.PUSH, "frames"))
        self.heartbeat(lambda beat: beat.counters["received"] > 0)
        self.assertEqual(self.heartbeat().counters["received"], 1)
        self.assertNotEqual(self.client(zmq.REQ, "control")[0].recv_json()["state"], "paused")

    def test_a_listed_key_is_served_on_the_wildcard_whatever_its_path(self):
        truths = self.simulate("pairs.fits")
        odd = "a b&key=%41?é\n+:1"
        self.keygen(odd, odd + "d")
        shutil.copy(self.folder / f"{odd}.key", self.allowed)
        self.configure_tcp(KEYS.replace("sensor", odd.replace("\n", "\\n") + "d"), "*")
        self.start_daemon()
        keys = ["--key", f"{odd}.key_secret", "--server-key", f"{odd}d.key"]
        (result,) = self.json_lines("replay", "-c", "sensor.cfg", "--json", "--restored", "o.fits", "pairs.fits", *keys)
        self.assertTrue(result["valid"])
        self.assert_close(result["coefficients_nm"][2:], truths[0]["coefficients_nm"][2:], 10)
        self.assertNotIn("warning", self.log())

    def test_no_socket_admits_a_wrong_key_or_none(self):
        self.start_daemon()
        for role in ROLES:
            kind = {"frames": zmq.PUSH, "control": zmq.REQ}.get(role, zmq.SUB)
            for key, server in [("stranger", "sensor"), ("sensor", "sensor"), ("loop", "stranger"), (None, None)]:
                with self.subTest(role=role, key=key, server=server):
                    self.assertFalse(self.is_admitted(kind, role, key, server))
            self.assertTrue(role == "frames" or self.is_admitted(kind, role))
        self.assert_nothing_came_in()

    def test_older_protocols_and_other_mechanisms_are_hung_up_on(self):
        self.start_daemon()
        signature, subscription = b"\xff" + bytes(7) + b"\x01\x7f", b"\x01PDIV"
        for role, kind, name in [("frames", zmq.PUSH, b"PUSH"), ("coefficients", zmq.SUB, b"SUB")]:
            ready = b"\x05READY\x0bSocket-Type" + len(name).to_bytes(4, "big") + name
            third = bytes([4, len(ready)]) + ready + b"\x00\x05" + subscription
            for version, opening in {
                "1.0": b"\x01\x00\x06\x00" + subscription,
                "1.0 with a signature": signature + bytes([0, kind]) + b"\x01\x00\x06\x00" + subscription,
                "2.0": signature + bytes([1, kind]) + b"\x00\x00\x00\x05" + subscription,
                "NULL": signature + b"\x03\x00" + b"NULL".ljust(52, b"\0") + third,
                "PLAIN": signature + b"\x03\x00" + b"PLAIN".ljust(52, b"\0") + third,
                "CURVE in name only": signature + b"\x03\x00" + b"CURVE".ljust(52, b"\0") + third,
            }.items():
                address = ("127.0.0.1", self.ports[role])
                with self.subTest(role=role, version=version), socket.create_connection(address, PATIENCE_S) as peer:
                    peer.sendall(opening)
                    with contextlib.suppress(ConnectionResetError):
                        while heard := peer.recv(4096):
                            self.assertNotIn(b"PDIV", heard)
        self.assert_nothing_came_in()

    def test_the_commands_say_why_they_are_refused(self):
        self.simulate("pairs.fits")
        self.start_daemon()
        for command in (["watch", "-c", "sensor.cfg"], ["replay", "-c", "sensor.cfg", "pairs.fits"]):
            stranger = ["--key", "stranger.key_secret", "--server-key", "sensor.key"]
            self.assert_refused([*command, *stranger], "refused the key", "allowed_keys")
            self.assert_refused([*command, "--key", "loop.key_secret"], "go together", status=2)
            self.assert_refused([*command, "--key", "loop.key", "--server-key", "sensor.key"], "only a public key")
        self.assert_watch_says(["--key", "loop.key_secret", "--server-key", "stranger.key"], "server key may be wrong")
        self.assert_watch_says([], "the daemon needs a key")

    def test_keys_come_and_go_without_a_restart_and_refusals_are_logged_sparingly(self):
        daemon = self.start_daemon()
        for _ in range(30):
            self.assertFalse(self.is_admitted(zmq.SUB, "images", "stranger"))
        for client in self.sockets:  # which might try again
            client.close()
        listener, _ = self.client(zmq.SUB, "coefficients")
        shutil.copy(self.folder / "stranger.key", self.allowed)
        self.assertTrue(self.is_admitted(zmq.SUB, "images", "stranger"))
        with listener.get_monitor_socket(zmq.EVENT_DISCONNECTED) as monitor:
            (self.allowed / "loop.key").rename(self.allowed / "loop.key.withdrawn")
            self.assertTrue(monitor.poll(1000 * PATIENCE_S))
            listener.disable_monitor()
        self.assertFalse(self.is_admitted(zmq.SUB, "images", "loop"))
        shutil.rmtree(self.allowed)
        self.assertFalse(self.is_admitted(zmq.SUB, "images", "stranger"))
        self.stop_if_running(daemon)
        lines = [line for line in self.log().splitlines() if "refused" in line]
        stranger, _ = zmq.auth.load_certificate(self.folder / "stranger.key")
        self.assertIn(f'127.0.0.1 has the key "{stranger.decode()}"', lines[0])
        self.assertGreaterEqual(sum(int(line.partition("refused ")[2].split()[0]) for line in lines), 32)
        self.assertLess(len(lines), 16)

    def test_pyzmqs_own_files_work_and_a_damaged_one_is_named(self):
        for name in ("sensor", "loop"):
            zmq.auth.create_certificates(self.folder, name, {"owner": "Zoë"})
            (self.folder / f"{name}.key_secret").chmod(0o600)
        shutil.copy(self.folder / "loop.key", self.allowed)
        os.mkfifo(self.allowed / "pipe.key")
        self.start_daemon()
        self.assertRegex(self.log(), r"warning: passed over .*pipe\.key")
        self.assertTrue(self.is_admitted(zmq.SUB, "coefficients"))
