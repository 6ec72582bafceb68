"""What a camera puts on the wire, read by the offsets in docs/protocol.md."""

import functools
import struct
import time

import numpy as np
import pytest
import zmq
from astropy.nddata import CCDData
from astropy.utils.masked import Masked
from programs import PATIENCE_S

import phasediv

RAMP = np.arange(35).reshape(5, 7)


@pytest.fixture
def camera(folder):
    with phasediv.Camera(f"ipc://{folder}/frames") as camera:
        yield camera


def listen(context, camera):
    inlet = context.socket(zmq.PULL)
    inlet.rcvtimeo = 1000 * PATIENCE_S
    inlet.bind(camera.endpoint)
    return inlet


@pytest.fixture
def inlet(context, camera):
    return listen(context, camera)


def planes_and_change(message):
    dtype = np.dtype({1: "u1", 2: "<u2", 3: "<f4"}[message[26]])
    at, planes = 128, []
    for index in range(message[24]):
        width, height = struct.unpack_from("<II", message, 88 + 32 * index)
        planes.append(np.frombuffer(message, dtype, width * height, at).reshape(height, width))
        at += -(-planes[-1].nbytes // 64) * 64
    if at == len(message):
        return planes, None
    kind, _, basis, first_mode, count = struct.unpack_from("<IIHHH", message, at)
    assert (kind, basis) == (1, 1)
    values = struct.unpack_from(f"<{count}f", message, at + 16)
    return planes, {mode: value for mode, value in enumerate(values, first_mode) if value}


@pytest.mark.parametrize(
    ("first", "second", "sent_as"),
    [
        (RAMP.astype("u1"), RAMP.astype("u1").T, "u1"),
        ((1000 * RAMP).astype(">u2"), np.asfortranarray(RAMP, "<u2")[::-1, ::2], "<u2"),
        (RAMP.astype("u1"), (1000 * RAMP).astype("u2"), "<u2"),
        ((RAMP / 4).astype(">f4"), RAMP.astype("u2"), "<f4"),
        ((RAMP - 20).astype(">i2"), (100_000 * RAMP).astype("u4"), "<f4"),
        ((RAMP << 40).tolist(), np.where(RAMP == 3, np.nan, RAMP / 8), "<f4"),
        (np.broadcast_to(np.float16(2.5), (3, 3)), np.zeros((1, 1)), "<f4"),
    ],
)
def test_any_array_keeps_its_values(camera, inlet, first, second, sent_as):
    camera.send(first, second, timeout_s=PATIENCE_S)
    planes, _ = planes_and_change(inlet.recv())
    assert planes[0].dtype == sent_as
    np.testing.assert_array_equal(planes[0], first)
    np.testing.assert_array_equal(planes[1], second)


@pytest.mark.parametrize("masked", [np.ma.array, Masked, functools.partial(CCDData, unit="adu")])
def test_a_masked_pixel_goes_as_a_bad_one(camera, inlet, masked):
    camera.send(masked(RAMP.astype("u2"), mask=RAMP == 8), CCDData(RAMP, unit="adu"), timeout_s=PATIENCE_S)
    np.testing.assert_array_equal(planes_and_change(inlet.recv())[0][0], np.where(RAMP == 8, np.nan, RAMP))


@pytest.mark.parametrize(
    ("cause", "frame"),
    [
        ("range of float32", RAMP * 1e39),
        ("range of float32", RAMP * 1e-50),
        ("complex", RAMP * 1j),
        ("bool", RAMP > 3),
        ("shape", RAMP.ravel()),
        ("shape", np.zeros((4, 4, 3))),
        ("shape", np.zeros((0, 4))),
        ("shape", np.zeros((1, 16385))),
    ],
)
def test_a_frame_that_cannot_be_carried_is_refused(camera, cause, frame):
    with pytest.raises(phasediv.InputError, match=f"channel 1.*{cause}"):
        camera.send(RAMP, frame)


@pytest.mark.parametrize(
    "notes",
    [{"tag": -1}, {"coadded": 0}, {"exposure_clock": "utc"}, {"exposures": [phasediv.Exposure()]}, {"timeout_s": -1}],
)
def test_bad_notes_are_refused(camera, notes):
    with pytest.raises(ValueError, match=next(iter(notes)).removesuffix("_s")):
        camera.send(RAMP, RAMP, **notes)


def test_notes_lie_at_their_offsets(camera, inlet):
    before_ns = time.monotonic_ns()
    exposures = phasediv.Exposure(1, 2, 3), phasediv.Exposure(4, 5, 6)
    notes = {"tag": 2**64 - 1, "exposure_clock": "tai", "settling": True, "coadded": 4}
    camera.send(RAMP, RAMP, exposures=exposures, timeout_s=PATIENCE_S, **notes)
    message = inlet.recv()
    assert struct.unpack_from("<4sHHIIQ6B", message) == (b"PDIV", 1, 1, 128, len(message), 2**64 - 1, 2, 0, 3, 3, 1, 0)
    assert before_ns <= struct.unpack_from("<q", message, 32)[0] <= time.monotonic_ns()
    assert struct.unpack_from("<Q", message, 48)[0] != 0  # the sender's id
    assert struct.unpack_from("<II16xQqqIIQqqII", message, 40) == (0, 4, 1, 2, 3, 7, 5, 4, 5, 6, 7, 5)

    camera.renew_motion_reference()
    for _ in range(2):
        camera.send_channel(1, RAMP, exposure=exposures[1], replayed=True, timeout_s=PATIENCE_S)
    message, next_message = inlet.recv(), inlet.recv()
    assert (message[24], message[25], message[29]) == (1, 1, 1)
    assert struct.unpack_from("<QqqIIQqqII", message, 64) == (4, 5, 6, 7, 5, 0, 0, 0, 0, 0)
    assert message[40:44] == next_message[40:44] != bytes(4)


def test_a_failed_send_loses_its_pair_and_keeps_the_mirror_change(camera, context):
    camera.mirror_moved([1, 2, 3])
    with pytest.raises(phasediv.NoDaemon):
        camera.send(RAMP, RAMP, tag=1, timeout_s=0.02)
    camera.mirror_moved([10, 20], first_mode=4)
    with pytest.raises(phasediv.InputError):
        camera.send(RAMP, None)
    for change in ([np.nan], [2e6], np.zeros(503), [[1, 2]]):
        with pytest.raises(phasediv.InputError, match="mirror change"):
            camera.mirror_moved(change)

    inlet = listen(context, camera)
    for tag, expected in ((2, {2: 1, 3: 2, 4: 13, 5: 20}), (3, None)):
        camera.send(RAMP, RAMP, tag=tag, timeout_s=PATIENCE_S)
        message = inlet.recv()
        assert (message[16], planes_and_change(message)[1]) == (tag, expected)


def test_the_callers_array_is_free_once_the_call_returns(camera, inlet):
    frame = np.ones((512, 512), "u2")
    camera.send(frame, frame, timeout_s=PATIENCE_S)
    frame[:] = 0
    camera.close()  # with the pair perhaps still on its way
    assert planes_and_change(inlet.recv())[0][1].all()
    with pytest.raises(ValueError, match="closed"):
        camera.send(frame, frame)
