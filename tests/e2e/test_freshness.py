"""A result is valid only if it is of new, simultaneous, recent light. tests/unit/test_age.c has the limits."""

import struct
import time

import wire
from daemon_case import QUICK_HEARTBEAT
from stream_case import PATH_PAIRS, StreamCase

REALTIME = 2
SECOND_NS = 10**9


class Freshness(StreamCase):
    def start(self, latency: str = "", extra: str = "", flags=()):
        self.configure(f"{QUICK_HEARTBEAT} latency = {{ {latency} }}; {extra}")
        self.prepare_pairs()
        daemon = self.start_daemon(flags=flags)
        self.connect()
        return daemon

    def exposed(self, tag: int, start_ns: int, duration_ns: int = 10**6, **notes) -> bytes:
        both = {"counter%d": tag + 1, "start%d_ns": start_ns, "duration%d_ns": duration_ns}
        notes = {name % channel: value for name, value in both.items() for channel in (0, 1)} | notes
        return wire.frames(self.pairs[tag % len(self.pairs)], tag=tag, **notes)

    def assert_withheld(self, result, flag: str) -> None:
        self.assertEqual((result.valid, result.flags, any(result.coefficients_nm)), (False, {flag}, False))

    def test_a_pair_that_waited_for_a_second_is_stale_by_default(self):
        daemon = self.start()
        self.ask(self.message(0))
        with self.stopped(daemon):
            self.camera.send(self.message(1))
            time.sleep(1.1)
        self.assert_withheld(self.receive(wire.COEFFICIENTS), "stale")
        self.wait_until(lambda: self.ask(self.message(2)).valid, "a fresh result")
        self.assert_right(self.ask(self.message(3)))

    def test_age_runs_from_the_exposures_end_but_not_for_a_replay(self):
        self.start("max_age_ms = 30000;")
        start_ns = time.time_ns() - 100 * SECOND_NS
        old = self.ask(self.exposed(0, start_ns, exposure_clock=REALTIME))
        self.assert_withheld(old, "stale")
        readout_us, _ = struct.unpack("<II", old.blocks[wire.AGE])
        self.assertTrue(99e6 < readout_us < (time.time_ns() - start_ns) / 1e3, readout_us)
        self.assert_right(self.ask(self.exposed(1, start_ns + 1, 99 * SECOND_NS, exposure_clock=REALTIME)))
        self.assert_right(self.ask(self.exposed(2, start_ns, exposure_clock=REALTIME, replayed=True)))

    def test_a_result_that_grows_old_in_its_solve_is_withdrawn_and_so_recorded(self):
        self.start("max_age_ms = 1;", 'recording = { folder = "night"; start = true; };', ["--backend", "cpu"])
        self.assert_withheld(self.ask(self.message(0)), "stale")
        (line,) = self.json_lines("solve", "--json", self.ctl("record", "stop")["recording"]["file"])
        self.assertEqual((line["valid"], line["flags"]), (False, ["stale"]))

    def test_a_stuck_cameras_repeats_get_no_answer(self):
        self.start("max_age_ms = 600000;")
        first, second = self.exposed(0, SECOND_NS), self.exposed(1, 2 * SECOND_NS)
        self.assertEqual([self.ask(message).tag for message in (first, second)], [0, 1])
        for repeat in second, first, self.exposed(7, 2 * SECOND_NS), self.exposed(1, 3 * SECOND_NS):
            self.camera.send(repeat)
        result = self.ask(self.exposed(2, 4 * SECOND_NS))
        self.assertEqual((result.tag, result.sequence, result.dropped), (2, 3, 4))
        self.assert_right(result)
        self.assertEqual(self.ctl("status")["counters"]["dropped_repeated"], 4)
        self.wait_until(lambda: "is the camera stuck?" in self.log(), "the cause to be logged")

    def test_pixels_that_come_again_under_a_new_time_get_no_answer(self):
        self.start("max_age_ms = 600000;")
        self.assert_right(self.ask(self.exposed(0, SECOND_NS)))
        self.camera.send(self.exposed(PATH_PAIRS, 2 * SECOND_NS))
        stamps = {"counter0": 8, "counter1": 8, "start0_ns": 3 * SECOND_NS, "start1_ns": 3 * SECOND_NS}
        self.camera.send(wire.frames([self.pairs[1][0], self.pairs[0][1]], **stamps))  # one camera of the two
        result = self.ask(self.exposed(8, 4 * SECOND_NS))
        self.assertEqual((result.tag, result.sequence, result.dropped), (8, 2, 2))
        for _ in range(2):  # with no time, they are a question that may be asked again
            self.assert_right(self.ask(self.message(2)))

    def test_a_coarse_clock_may_give_one_time_to_several_frames(self):
        self.start("max_age_ms = 600000;")
        for tag in range(4):
            self.assert_right(self.ask(self.exposed(tag, (1 + tag // 3) * SECOND_NS)))

    def test_a_counter_may_stand_still_while_the_pixels_are_new(self):
        self.start("max_age_ms = 600000;")
        messages = [wire.frames(pair, tag=tag, counter0=7, counter1=7) for tag, pair in enumerate(self.pairs)]
        for message in messages[:3]:
            self.assert_right(self.ask(message))
        self.camera.send(messages[0])  # a driver goes round its buffers
        result = self.ask(messages[3])
        self.assertEqual((result.tag, result.dropped), (3, 1))

    def test_exposures_seconds_apart_are_no_pair_unless_they_are_as_long(self):
        self.start("max_age_ms = 600000;")
        self.assert_withheld(self.ask(self.exposed(0, SECOND_NS, start1_ns=11 * SECOND_NS)), "skewed")
        self.assert_right(self.ask(self.exposed(1, 20 * SECOND_NS, 9 * SECOND_NS, start1_ns=30 * SECOND_NS)))
