"""The latency budget counts the time that a pair waited, on every transport."""

import socket
import time

import fitsfile
import wire
from command_case import SIZE
from test_lane import LaneCase

PAUSE_S = 0.3
SLOW_BUDGET_S = 30  # for delays that are only stated, and take no time
PAIR = [fitsfile.filled(SIZE, SIZE, 0)] * 2


class Waiting(LaneCase):
    def serve(self, transport: str, config: str = "", budget_s: float = 0.2) -> None:
        frames = None
        if transport == "tcp":
            with socket.create_server(("127.0.0.1", 0)) as probe:
                frames = f"tcp://127.0.0.1:{probe.getsockname()[1]}"
        config += f"latency = {{ budget_us = {1e6 * budget_s}; }};"
        roles = ("frames", "coefficients") if transport == "shm" else ()
        self.use_lanes(roles, f'frames = "{frames}";' if frames else "", config)
        self.daemon = self.start_daemon([*self.place, "--null-solver"])
        if transport == "shm":
            self.attach()
        else:
            self.connect(frames)

    def await_timely(self, sent_ns) -> None:
        """A busy machine may make any one result late."""
        self.wait_until(lambda: "late" not in self.ask(wire.frames(PAIR, sent_ns=sent_ns())).flags, "a timely result")

    def test_a_pair_that_waited_for_a_paused_daemon_is_late(self):
        for transport in "shm", "ipc", "tcp":
            self.serve(transport)
            for dated in True, False:
                with self.subTest(transport=transport, dated=dated):
                    self.await_timely(time.monotonic_ns if dated else lambda: 0)
                    with self.stopped(self.daemon):
                        self.camera.send(wire.frames(PAIR, sent_ns=dated * time.monotonic_ns()))
                        time.sleep(PAUSE_S)
                        resumed_ns = time.monotonic_ns()
                    result = self.receive(wire.COEFFICIENTS)
                    self.assertIn("late", result.flags)
                    self.assertGreaterEqual(result.waited_us, PAUSE_S * 1e6)
                    self.assertGreater(result.receipt_ns, resumed_ns)
            self.stop_if_running(self.daemon)

    def test_a_send_time_counts_only_if_it_can_be_on_the_daemons_clock(self):
        for transport in "shm", "ipc", "tcp":
            with self.subTest(transport):
                self.serve(transport)
                sent_ns = time.monotonic_ns() - 5 * 10**9
                old = self.ask(wire.frames(PAIR, sent_ns=sent_ns))
                self.assertEqual("late" in old.flags, old.waited_us + (old.publication_ns - old.receipt_ns) / 1e3 > 2e5)
                self.assertEqual(old.waited_us == (old.receipt_ns - sent_ns) // 1000, transport != "tcp")
                for impossible_ns in 2**63 - 1, -(2**63):
                    self.await_timely(lambda ns=impossible_ns: ns)
                self.stop_if_running(self.daemon)

    def test_a_pair_that_the_network_held_up_is_late(self):
        self.serve("tcp", budget_s=SLOW_BUDGET_S)

        def ask(sender_id, clock_ahead_s):
            sent_ns = time.monotonic_ns() + clock_ahead_s * 10**9
            return self.ask(wire.frames(PAIR, sent_ns=sent_ns, sender_id=sender_id))

        self.assertNotIn("late", ask(1, 3600).flags)
        held_up = ask(1, 3600 - 500)
        self.assertIn("late", held_up.flags)
        self.assertAlmostEqual(held_up.waited_us, 500e6, delta=1e6 * SLOW_BUDGET_S)
        self.assertNotIn("late", ask(1, 3600).flags)
        self.assertNotIn("late", ask(2, 60).flags)  # the camera's machine has started anew
        self.assertIn("late", ask(1, 3600 - 500).flags)

    def test_frames_that_are_held_up_alike_still_make_a_pair_and_a_sum(self):
        self.serve("tcp", 'pairing = { mode = "counter"; coadd = 2; max_wait_ms = 60000; };', SLOW_BUDGET_S)
        for counters, delay_s in ((1, 2), 0), ((3, 4), 500):
            for counter in counters:
                notes = {"counter0": counter, "start0_ns": counter * 10**8, "exposure_clock": 2, "sender_id": 1}
                for channel in 0, 1:
                    sent_ns = time.monotonic_ns() + (3600 - delay_s) * 10**9
                    self.camera.send(wire.frames(PAIR[:1], first_channel=channel, sent_ns=sent_ns, **notes))
                    time.sleep(0.05)  # so that the daemon looks for what has expired
            self.assertEqual("late" in self.receive(wire.COEFFICIENTS).flags, delay_s > 0)
