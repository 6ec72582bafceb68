"""The image operators at work in a running daemon: sharpness, image motion, denoising and previews."""

import math
import operator
import struct
import subprocess
import zlib
from statistics import fmean

import fitsfile
import wire
from command_case import CONFIG, PHASEDIV, SIZE
from daemon_case import BACKEND, PATIENCE_S, QUICK_HEARTBEAT, DaemonCase

BIAS, READ_NOISE = 100, 3
TILT_NM_PER_PX = 630 / (4 * 2)  # a wavelength across the pupil is Z2 = lambda / 4, and moves the image by lambda / D
SHARP_CONFIG = CONFIG.replace("last_mode = 11;", "last_mode = 11; sharpness = true;")
TRACKED = "motion = { track = true; };"


def rows_of(pixels: list[float]) -> list[list[float]]:
    return [pixels[at : at + SIZE] for at in range(0, len(pixels), SIZE)]


def filtered(pixels: list[float], along_x: list[float], along_y: list[float]) -> list[float]:
    """A separable correlation, with the image mirrored at its edges."""
    rows = rows_of(pixels)
    for taps in (along_x, along_y):
        reach = len(taps) // 2
        padded = [row[:reach][::-1] + row + row[-reach:][::-1] for row in rows]
        rows = [[sum(map(operator.mul, taps, row[x : x + len(taps)])) for row in padded] for x in range(SIZE)]
    return [value for row in rows for value in row]


def sharpness_of(frame: fitsfile.Image) -> float:
    light = [value - BIAS for value in frame.values]
    gradients = filtered(light, [-1, 0, 1], [1, 2, 1]) + filtered(light, [1, 2, 1], [-1, 0, 1])
    return (sum(g * g for g in gradients) / len(light) - 24 * (fmean(light) + READ_NOISE**2)) / fmean(light) ** 2


def flattened(pixels: list[float], sigma_px: int, low_gain: float) -> list[float]:
    bell = [math.exp(-0.5 * (x / sigma_px) ** 2) for x in range(-4 * sigma_px, 4 * sigma_px + 1)]
    taps = [weight / sum(bell) for weight in bell]
    logs = [math.log(value) for value in pixels]
    return [math.exp(a - (1 - low_gain) * b) for a, b in zip(logs, filtered(logs, taps, taps), strict=True)]


def toned(pixels: list[float], gamma: float) -> list[float]:
    ranked, spared = sorted(pixels), len(pixels) // 1000
    black, white = ranked[spared], ranked[-1 - spared]
    return [255 * min(1, max(0, (value - black) / (white - black))) ** (1 / gamma) for value in pixels]


def roughness(pixels: list[float]) -> float:
    return math.hypot(*filtered(pixels, [1, -2, 1], [1, -2, 1]))


def png_pixels(data: bytes) -> list[int]:
    """Of a grey PNG of 8 bits whose rows are not filtered."""
    at, packed = 8, b""
    while at < len(data):
        length, name = struct.unpack_from(">I4s", data, at)
        packed += data[at + 8 : at + 8 + length] if name == b"IDAT" else b""
        at += 12 + length
    rows = zlib.decompress(packed)
    if struct.unpack_from(">IIBB", data, 16) != (SIZE, SIZE, 8, 0) or any(rows[:: SIZE + 1]):
        raise ValueError("not the PNG expected")
    return [value for at, value in enumerate(rows) if at % (SIZE + 1)]


class OperatorCase(DaemonCase):
    def start(self, extra: str, base: str = CONFIG) -> None:
        self.configure(QUICK_HEARTBEAT + extra, base)
        self.start_daemon()
        self.connect()

    def subscribe_to(self, name: str):
        socket = self.subscribe(self.endpoint(name))
        self.heartbeat(lambda beat: getattr(beat, f"{name}_wanted"))
        return socket

    def image_of(self, tag: int, socket, kind: int):
        """Every message up to it must be of the same kind."""

        def is_awaited(image) -> bool:
            self.assertEqual(
                (image.kind, image.pixel_type), (kind, wire.UINT8 if kind == wire.PREVIEW else wire.FLOAT32)
            )
            return image.tag == tag

        return self.receive(wire.IMAGE, is_awaited, socket)


class EveryJob(OperatorCase):
    def test_one_daemon_does_them_all(self):
        scene = ["--electrons", "2000", "--zernike"]
        pairs, truths = self.simulate_pairs(*scene, "4=20,7=-25", "--pairs", "3", "--jitter", "3")
        (blurred,), _ = self.simulate_pairs(*scene, "4=60,5=70,7=-25", name="blurred.fits")
        plain = self.solve("pairs.fits", "--backend", BACKEND, "--restored", "plain.fits")
        gate = math.sqrt(sharpness_of(pairs[0][0]) * sharpness_of(blurred[0]))
        self.start(
            f"validity = {{ min_sharpness = {gate}; }}; {TRACKED} output = {{ motion = true; }};"
            'images = { denoise_sigmas = 2; }; recording = { folder = "night"; min_free_mb = 0; buffer_mb = 4; };'
            "preview = { rate_hz = 100; gamma = 1.5; invert = true; flatten = true; flatten_sigma_px = 4; };",
            SHARP_CONFIG,
        )
        images, previews = self.subscribe_to("images"), self.subscribe_to("previews")

        for tag, (pair, truth) in enumerate(zip(pairs, truths, strict=True)):
            if tag == 2:  # A recording begins with the sensor's state, so it waits for the newest anchor as solve does.
                self.ctl("record", "start")
            result = self.ask(wire.frames(pair, tag=tag))
            self.assertTrue(result.valid, result.flags)
            self.assert_close(result.coefficients_nm, plain[tag]["coefficients_nm"], 0.1)
            self.assertAlmostEqual(wire.sharpness(result.blocks[wire.SHARPNESS]) / sharpness_of(pair[0]), 1, delta=0.03)
            motion = wire.motion(result.blocks[wire.MOTION])
            self.assertEqual((motion.status, motion.reference), ("valid", 1))
            moved_px = [truth[axis] - truths[0][axis] for axis in ("scene_x_px", "scene_y_px")]
            self.assert_close([motion.x_px, motion.y_px], moved_px, 0.1)
            tilts_nm = [motion.z2_nm, motion.z3_nm]
            self.assert_close(tilts_nm, [TILT_NM_PER_PX * motion.x_px, TILT_NM_PER_PX * motion.y_px], 0.01)
            output = wire.output(result.blocks[wire.OUTPUT])
            self.assertEqual((output.takes_motion, output.values), (True, tilts_nm + result.coefficients_nm[2:]))
        self.assertGreater(math.hypot(*moved_px), 1)

        def preview_from(pixels: list[float]) -> list[float]:
            return [255 - level for level in toned(flattened(pixels, 4, 0.25), 1.5)]

        restored = self.image_of(2, images, wire.RESTORED).pixels
        noisy = fitsfile.read_primary(self.folder / "plain.fits")[0].planes()[2].values
        self.assertLess(roughness(restored), 0.95 * roughness(noisy))
        self.solve("pairs.fits", "--backend", BACKEND, "--restored", "denoised.fits")
        denoised = fitsfile.read_primary(self.folder / "denoised.fits")[0].planes()[2].values
        self.assertLess(math.dist(restored, denoised), 0.1 * math.dist(restored, noisy))
        self.assert_close(self.image_of(2, previews, wire.PREVIEW).pixels, preview_from(restored), 1)

        result = self.ask(wire.frames(blurred, tag=3))
        self.assertEqual((result.valid, result.flags, any(result.coefficients_nm)), (False, {"blurred"}, False))
        self.assertLess(wire.sharpness(result.blocks[wire.SHARPNESS]), gate)
        preview = self.image_of(3, previews, wire.PREVIEW)
        self.assertFalse(preview.valid)
        self.assert_close(preview.pixels, preview_from([value - BIAS for value in blurred[0].values]), 1)


class Motion(OperatorCase):
    def test_lost_motion_gives_no_output_until_a_new_epoch_takes_a_new_reference(self):
        (first,), _ = self.simulate_pairs()
        (other,), _ = self.simulate_pairs("--scene", "granulation", "--seed", "2", name="other.fits")
        self.start(TRACKED + "output = { motion = true; };")

        def outcome(pair, epoch: int) -> tuple:
            result = self.ask(wire.frames(pair, motion_epoch=epoch))
            self.assertTrue(result.valid, result.flags)
            motion = wire.motion(result.blocks[wire.MOTION])
            return motion.status == "valid", motion.reference, wire.OUTPUT in result.blocks

        self.assertEqual(outcome(first, 0), (True, 1, True))
        self.assertEqual(outcome(other, 0), (False, 1, False))
        self.assertEqual(self.ask(wire.frames(other, motion_epoch=7, settling=True)).flags, {"settling"})
        self.assertEqual([outcome(other, epoch) for epoch in (7, 7, 0)], [(True, 2, True)] * 3)
        self.assertEqual(outcome(other, 7), (True, 3, True))

    def test_solve_and_replay_print_the_same_figures(self):
        self.simulate("pairs.fits", "--pairs", "2", "--jitter", "3")
        self.simulate("other.fits", "--scene", "granulation", "--seed", "2")
        (line,) = self.solve("other.fits")
        self.assertEqual((line["sharpness"], line["motion"]), (None, None))
        self.start(TRACKED, SHARP_CONFIG)
        replay = ["replay", "-c", "sensor.cfg", *self.place]
        table = self.succeeds(*replay, "other.fits").stdout  # and leaves a reference that the next run must replace
        self.assertRegex(table, r"sharpness 0\.\d+\n  motion \(\+0\.00, \+0\.00\) px .* reference 1\n")
        files = ["pairs.fits", "other.fits"]
        solved, replayed = self.solve(*files, "--backend", BACKEND), self.json_lines(*replay, "--json", *files)
        for lines in (solved, replayed):
            self.assertEqual([line["motion"]["valid"] for line in lines], [True, True, False])
            self.assertEqual([lines[2]["motion"][name] for name in ("x_px", "y_px", "z2_nm", "z3_nm")], [None] * 4)
        after_other = self.solve("other.fits", "pairs.fits", "--backend", BACKEND)  # the daemon has learnt from it
        self.assertAlmostEqual(after_other[2]["sharpness"], replayed[1]["sharpness"], 6)
        for name in ("x_px", "y_px", "z2_nm", "z3_nm", "quality"):
            self.assertAlmostEqual(solved[1]["motion"][name], replayed[1]["motion"][name], 3)

    def test_keys_that_need_others_say_so(self):
        self.write("dm.fits", fitsfile.primary(fitsfile.filled(3, 8, 1.0), -32))
        for extra, words in [
            ("output = { motion = true; };", "needs motion.track"),
            ("validity = { min_sharpness = 0.1; };", "needs estimator.sharpness"),
            (TRACKED + 'output = { motion = true; matrix_file = "dm.fits"; };', "columns start at mode 4"),
        ]:
            self.configure(extra)
            self.assert_refused(["check", "-c", "sensor.cfg"], "sensor.cfg:7", words)


class Previews(OperatorCase):
    def test_each_stream_is_made_for_its_own_subscribers_at_its_own_rate(self):
        (pair,), _ = self.simulate_pairs()
        message = wire.frames(pair)
        self.start("images = { rate_hz = 1000; }; preview = { rate_hz = 2; };")

        def counts_after(image) -> tuple[int, int]:
            counters = self.heartbeat(lambda beat: beat.publication_ns > image.publication_ns + 10**8).counters
            return counters["images"], counters["previews"]

        previews = self.subscribe_to("previews")
        first = self.ask(message)
        self.assertEqual(counts_after(self.image_of(0, previews, wire.PREVIEW)), (0, 1))
        images = self.subscribe_to("images")
        for tag in range(1, 11):
            self.ask(wire.with_tag(message, tag))
            self.image_of(tag, images, wire.RESTORED)
        last = self.image_of(10, previews, wire.PREVIEW)
        image_count, preview_count = counts_after(last)
        self.assertEqual(image_count, 10)
        self.assertLessEqual(preview_count, 2 + 2 * (last.publication_ns - first.publication_ns) / 1e9)
        previews.close()
        self.heartbeat(lambda beat: not beat.previews_wanted)
        self.ask(wire.with_tag(message, 11))
        self.assertEqual(counts_after(self.image_of(11, images, wire.RESTORED)), (11, preview_count))

    def test_watch_saves_the_preview_as_it_was_sent(self):
        (pair,), _ = self.simulate_pairs()
        self.start("images = { rate_hz = 0; }; preview = { rate_hz = 10; };")
        options = ["--count", "1", "--timeout", str(PATIENCE_S), "--preview", "now.png"]
        watch = self.spawn(PHASEDIV, "watch", *self.place, *options, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        self.heartbeat(lambda beat: beat.previews_wanted)
        while "no frames" not in (said := watch.stderr.readline()):
            self.assertIn("no daemon", said)
        self.ask(wire.frames(pair))
        self.assertEqual(watch.wait(PATIENCE_S), 0)
        self.solve("pairs.fits", "--backend", BACKEND, "--restored", "solved.fits")
        solved = fitsfile.read_primary(self.folder / "solved.fits")[0].values
        self.assert_close(png_pixels((self.folder / "now.png").read_bytes()), toned(solved, 2.2), 1)
        self.assertEqual(list(self.folder.glob("now.png?*")), [])
        self.assert_refused(["watch", *self.place, "--preview", "pairs.fits"], "must end in .png")
        self.assert_refused(["watch", *self.place, "--preview", "nowhere/now.png"], "cannot write it")

    def test_they_are_off_by_default_and_watch_says_so(self):
        self.start("")
        for config in ([], ["-c", "sensor.cfg"]):
            self.assert_refused(["watch", *config, *self.place, "--preview", "now.png"], "preview.rate_hz is 0")
