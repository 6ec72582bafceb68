"""The daemon's recorder: what its files hold, the history, and disks that fill up or hang."""

import json
import os
import resource
import subprocess
import time
from pathlib import Path

import fitsfile
import numpy as np
import wire
from astropy.io import fits
from command_case import PHASEDIV
from daemon_case import BACKEND, PATIENCE_S, PHASEDIVD
from recording_case import SMALL, RecordingCase


class Files(RecordingCase):
    def test_it_holds_every_pair_from_start_to_stop_as_it_was_sent_and_answered(self):
        self.begin()
        self.send_good(2)
        self.assertEqual(self.ctl("record", "start")["recording"]["state"], "on")
        before_ns = time.time_ns()
        moved = wire.mirror_change(4, [1.5, -2.0])
        answers = self.send_good(3) + self.send(wire.frames(self.pairs[3], blocks=moved, counter1=2**64 - 1))
        reply = self.ctl("record", "stop")["recording"]
        self.send_good(2)
        self.assertEqual((reply["state"], [reply["file"]], reply["problem"]), ("off", self.files(), None))
        self.assert_verified(self.files())
        self.assert_holds(answers)
        self.assertEqual((self.counter("recorded"), self.counter("unrecorded")), (4, 0))
        with fits.open(reply["file"]) as hdus:
            header, table = hdus[0].header, hdus["PAIRS"]
            self.assertEqual((header["PDVERS"], header["BACKEND"], header["CONFGEN"]), (1, BACKEND, 1))
            self.assertEqual(int(header["RUNID"], 16), answers[0].run_id)
            self.assertEqual(hdus["CONFIG"].data.tobytes(), (self.folder / "sensor.cfg").read_bytes())
            self.assertEqual((table.data["FRAME1"].dtype, table.columns["SIGMA_NM"].unit), (np.uint16, "nm"))
            self.assertEqual(table.data["FRAME1"][2].ravel().tolist(), self.pairs[2][1].values)
            self.assertEqual(table.data["MIRROR_CHANGE_NM"][3][:5].tolist(), [0, 0, 1.5, -2, 0])
            self.assertEqual(table.data["COUNTER"][3].tolist(), [0, 2**64 - 1])
            self.assertTrue(before_ns < table.data["UTC_NS"][0] < time.time_ns())
        self.assert_repeated(self.files())

    def test_files_rotate_by_size_and_each_stands_alone(self):
        daemon = self.begin("start = true; file_mb = 0.3;")
        self.send_good(20)
        daemon.terminate()
        self.assertEqual(daemon.wait(PATIENCE_S), 0)
        sizes = [os.path.getsize(path) for path in self.files()]
        self.assertTrue(len(sizes) > 2 and all(300_000 <= size < 350_000 for size in sizes[:-1]), sizes)
        self.assert_verified(self.files())
        self.assert_holds(self.answers)
        self.assert_repeated(self.files()[::-1])

    def test_frames_that_alternate_in_shape_share_a_file(self):
        self.begin("start = true;")
        wide = [
            fitsfile.Image((96, 100), np.pad(np.reshape(f.values, f.shape), ((0, 0), (2, 2))).ravel())
            for f in self.pairs[1]
        ]
        self.send(*[self.messages[0], wire.frames(wide, wire.FLOAT32, replayed=True)] * 3)
        self.ctl("record", "stop")
        self.assertEqual(len(self.files()), 1)
        self.assertEqual([frame.shape for frame in self.column("FRAME0")], [(96, 96), (96, 100)] * 3)
        self.assert_verified(self.files())
        self.assertTrue(all(line["valid"] for line in self.assert_repeated(self.files())))

    def test_each_command_names_its_own_file(self):
        self.begin("start = true; history_s = 3600;")
        self.send_good(2)
        self.assertEqual([self.ctl("record", "save")["recording"]["file"]], self.files("*saved*"))
        self.assertEqual([self.ctl("record", "stop")["recording"]["file"]], self.files())
        self.assertEqual([self.ctl("record", word)["recording"]["file"] for word in ("start", "stop")], [None, None])

    def test_a_file_that_is_deleted_while_it_is_written_gives_way_to_a_new_one(self):
        self.begin("start = true;")
        self.send_good(2)
        self.wait_until(lambda: self.counter("recorded") == 2, "the pairs")
        os.unlink(*self.files())
        self.wait_until(lambda: "was deleted" in self.log(), "the warning")
        later = self.send_good(3)
        self.assertEqual([self.ctl("record", "stop")["recording"]["file"]], self.files())
        self.assert_holds(later[self.counter("unrecorded") :])
        self.assertGreaterEqual(len(self.assert_repeated(self.files())), 2)

    def test_commands_that_cannot_work_say_what_to_set(self):
        daemon = self.start_daemon()
        self.assert_refused(["ctl", *self.place, "record", "start"], "recording.folder", "--recording-dir")
        self.assertEqual(self.ctl("status")["recording"]["folder"], None)
        self.stop_if_running(daemon)
        self.configure("recording = { start = true; };")
        refused = self.spawn(PHASEDIVD, "-c", "sensor.cfg", "--null-solver", *self.place, stderr=subprocess.PIPE)
        self.assertRegex(refused.stderr.read(), "recording.start is true, but .* --recording-dir")
        self.begin()
        self.assert_refused(["ctl", *self.place, "record", "save"], "recording.history_s")
        self.set_keys("history_s = 5;")
        self.ctl("reload")
        self.assert_refused(["ctl", *self.place, "record", "save"], "holds no pair")


class History(RecordingCase):
    def test_a_save_ends_with_the_newest_pair_and_leaves_out_the_old(self):
        self.begin("history_s = 0.3;")
        self.send_good(3)
        time.sleep(0.4)
        self.send(self.messages[0])
        saved = [self.ctl("record", "save")["recording"]["file"]]
        self.assertLess(self.ctl("status")["recording"]["history_s"], 0.3)
        self.assertEqual(saved, self.files("rec-*-saved.fits"))
        self.assert_holds(self.answers[3:], saved)
        self.assert_verified(saved)
        self.assert_repeated(saved)

    def test_a_history_longer_than_the_buffer_keeps_the_newest(self):
        self.begin("history_s = 3600; buffer_mb = 4;")
        for _ in range(25):
            self.send_good(4)
            self.ctl("status")
        saved = [self.ctl("record", "save")["recording"]["file"]]
        sequences = [line["sequence"] for line in self.assert_repeated(saved)]
        self.assertTrue(20 < len(sequences) < 75 and sequences[-1] == 100, sequences)

    def test_a_history_leaves_room_for_frames_that_are_large_for_the_buffer(self):
        self.begin("history_s = 3600; buffer_mb = 1; start = true;")
        large = [fitsfile.filled(150, 150, 100)] * 2
        for count in range(1, 13):
            self.send(wire.frames(large, wire.FLOAT32))
            self.wait_until(lambda n=count: self.counter("recorded") + self.counter("unrecorded") == n, "the pair")
        self.assertGreater(self.counter("recorded"), 8)

    def test_lock_that_is_lost_again_and_again_saves_each_pair_once(self):
        self.begin("history_s = 3600; save_on_lost_lock = true;")
        self.send_good(2)
        self.ctl("reset")
        for _ in range(4):
            self.send(*self.messages[:2], self.dark, self.dark)
        self.wait_until(lambda: self.counter("recorded") == len(self.answers) - 1, "the save")
        lost = self.files("rec-*-lost.fits")
        self.assertEqual((len(lost), self.files("*")), (1, lost))
        self.assert_holds(self.answers[:-1], lost)
        self.assert_verified(lost)
        self.assert_repeated(lost)

    def test_a_reset_or_a_reload_is_no_lost_lock(self):
        daemon = self.begin("history_s = 3600; save_on_lost_lock = true;")
        self.send_good(2)
        self.ctl("reset")
        self.send_good(2)
        self.set_keys("history_s = 3600; save_on_lost_lock = true;", base=SMALL.replace("= 11", "= 10"))
        self.ctl("reload")
        self.send_good(2)
        self.ctl("record", "save")
        self.stop_if_running(daemon)
        self.assertEqual((self.files("*lost*"), len(self.files("*saved*"))), ([], 2))
        self.assertEqual(len(self.assert_repeated(self.files("*saved*"))), 6)


# Preloaded, it holds every pwrite while the file `hang` exists, and counts down to a kill. It leaves the
# file `synced` when a folder is.
FAULTY_DISK = r"""
#define _GNU_SOURCE
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>
ssize_t pwrite(int fd, const void *bytes, size_t count, off_t at)
{
    static int writes;
    while (access("hang", F_OK) == 0)
        usleep(1000);
    if (getenv("FATAL_WRITE") && ++writes == atoi(getenv("FATAL_WRITE"))) {
        syscall(SYS_pwrite64, fd, bytes, count < 2880 ? 0 : count / 2, at);
        raise(SIGKILL);
    }
    return syscall(SYS_pwrite64, fd, bytes, count, at);
}
int fsync(int fd)
{
    struct stat file;
    while (access("hang", F_OK) == 0 && close(creat("hung", 0600)) == 0)
        usleep(1000);
    if (fstat(fd, &file) == 0 && S_ISDIR(file.st_mode))
        close(creat("synced", 0600));
    return syscall(SYS_fsync, fd);
}
"""


class Faults(RecordingCase):
    def faulty_disk(self) -> dict:
        self.write("disk.c", FAULTY_DISK)
        subprocess.run(["cc", "-shared", "-fPIC", "-o", "disk.so", "disk.c"], cwd=self.folder, check=True)
        sanitizer = os.environ.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0"
        return {**os.environ, "LD_PRELOAD": str(self.folder / "disk.so"), "ASAN_OPTIONS": sanitizer}

    def state(self) -> str:
        return self.ctl("status")["recording"]["state"]

    def test_a_save_that_waits_for_the_disk_holds_the_history_of_its_command(self):
        self.begin("start = true; history_s = 0.3;", env=self.faulty_disk())
        self.write("hang", "")
        self.send_good(1)
        time.sleep(0.4)
        newest = self.send_good(1)
        command = [PHASEDIV, "ctl", *self.place, "record", "save"]
        saves = [self.spawn(*command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) for _ in range(2)]
        self.wait_until(lambda: any(save.poll() for save in saves), "one save to be refused, as the other has begun")
        for _ in range(2):
            time.sleep(0.4)
            self.send_good(1)
        (self.folder / "hang").unlink()
        self.assertEqual(sorted(save.wait(PATIENCE_S) == 0 for save in saves), [False, True])
        self.assert_holds(newest, self.files("*saved*"))

    def test_a_command_that_hangs_on_the_disk_holds_up_no_pause(self):
        self.begin(env=self.faulty_disk())
        self.write("hang", "")
        measuring = self.spawn(PHASEDIV, "ctl", *self.place, "set-reference", "--average=1", stdout=subprocess.PIPE)
        self.wait_until(lambda: self.send_good(1) and (self.folder / "hung").exists(), "the reference to be written")
        self.assertIn("a restart may undo this", self.ctl("pause")["warnings"][0])
        self.assertEqual((self.ctl("status")["state"], measuring.poll()), ("paused", None))
        (self.folder / "hang").unlink()
        self.assertEqual(measuring.wait(PATIENCE_S), 0)

    def test_a_full_disk_stops_the_recording_and_not_the_sensing(self):
        daemon = self.begin("start = true;")
        _, most = resource.prlimit(daemon.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(daemon.pid, resource.RLIMIT_FSIZE, (300_000, most))
        self.send_good(10)
        self.wait_until(lambda: self.state() == "failed", "the failure")
        self.assertTrue(all(answer.valid for answer in self.send_good(2)))
        self.assertIn("File too large", self.ctl("status")["recording"]["problem"])
        self.assertIn("error: the recording has stopped", self.log())
        kept = self.counter("recorded")
        self.wait_until(lambda: kept + self.counter("unrecorded") == 12, "every pair to be counted")
        self.assert_holds(self.answers[:kept])

        resource.prlimit(daemon.pid, resource.RLIMIT_FSIZE, (most, most))
        self.assertEqual(self.ctl("record", "start")["recording"]["problem"], None)
        later = self.send_good(3)
        self.ctl("record", "stop")
        self.assert_holds(self.answers[:kept] + later)
        self.assert_verified(self.files("*"))
        self.assert_repeated(self.files())

    def test_space_that_must_stay_free_stops_it_and_refuses_a_start(self):
        self.begin("start = true;")
        self.send_good(2)
        self.set_keys("start = true; min_free_mb = 1e12;")
        self.ctl("reload")
        self.send_good(1)
        self.wait_until(lambda: self.state() == "failed", "the failure")
        self.assert_refused(["ctl", *self.place, "record", "start"], "MB left", "recording.min_free_mb")
        self.assert_holds(self.answers[:2])

    def test_a_hung_disk_thins_the_recording_and_holds_nothing_up(self):
        daemon = self.begin("start = true; buffer_mb = 1;", env=self.faulty_disk())
        self.write("hang", "")
        self.assertTrue(all(answer.valid for answer in self.send_good(40)))
        self.assertEqual((self.counter("recorded"), self.state()), (0, "on"))
        self.wait_until(lambda: "the disk does not keep up" in self.log(), "the warning")
        (self.folder / "hang").unlink()
        self.wait_until(lambda: self.counter("recorded") + self.counter("unrecorded") == 40, "the backlog")
        self.send_good(4)
        self.ctl("record", "stop")
        sequences = [line["sequence"] for line in self.assert_repeated(self.files())]
        self.assertTrue(sequences[0] == 1 and sequences[-1] == 44 and len(sequences) < 35, sequences)
        self.assert_verified(self.files())

        self.ctl("record", "start")
        self.write("hang", "")
        self.send_good(2)
        stop = self.spawn(PHASEDIV, "ctl", *self.place, "record", "stop", stderr=subprocess.DEVNULL)
        self.wait_until(lambda: self.state() == "off", "the stop to begin")
        self.assertEqual((self.ctl("reload")["generation"], stop.poll()), (2, None))
        self.stop_if_running(daemon)
        self.assertIn("not waiting for the disk", self.log())

    def test_a_files_name_is_on_the_disk_before_the_reply(self):
        self.begin("start = true; history_s = 3600;", env=self.faulty_disk())
        self.send_good(1)
        for words in (["record", "save"], ["record", "stop"], ["set-reference", "--clear"]):
            self.ctl(*words)
            self.assertTrue((self.folder / "synced").exists(), words)
            (self.folder / "synced").unlink()

    def test_a_kill_in_any_write_leaves_what_came_before(self):
        """Writes 1 to 6 make the file, 7 to 9 add a row, and 10 to 13 a table for another pixel type."""
        environment = self.faulty_disk()
        self.set_keys("start = true; buffer_mb = 2;")
        pair = self.simulate_pairs()[0][0]
        messages = [wire.frames(pair)] * 2 + [wire.frames(pair, wire.FLOAT32)] * 2
        for write, kept in {6: 0, 7: 1, 8: 1, 9: 1, 10: 2, 11: 2, 12: 2, 13: 2, 14: 3}.items():
            with self.subTest(write=write):
                self.write("hang", "")
                daemon = self.start_daemon(flags=["--null-solver"], env={**environment, "FATAL_WRITE": str(write)})
                self.connect()
                answers = self.send(*messages)
                (self.folder / "hang").unlink()
                daemon.wait(PATIENCE_S)
                self.assertEqual([int(t) for t in self.column("TAG", strict=False)], [a.tag for a in answers[:kept]])
                for path in self.files():
                    done = self.succeeds("solve", "--json", path)
                    self.assertEqual([json.loads(line)["valid"] for line in done.stdout.splitlines()], [True] * kept)
                    self.assertNotIn("truncated", done.stderr)
                    Path(path).unlink()
