"""Decoding by the protocol's page, and the package's words against the library's."""

import ctypes
import dataclasses
import math
import random
import re
import struct

import handmade
import numpy as np
import pytest
from handmade import block
from programs import ROOT

import phasediv
from phasediv import library, names

LABEL = struct.pack("<I60s", 0xC0FFEE, "größe.fits".encode())
ALL_BLOCKS = (
    block(2, struct.pack("<3f", 0.5, -1.5, 2))
    + block(3, struct.pack("<4H2f", 2, 4, 2, 0, 8, 9))
    + block(4, LABEL)
    + block(5, struct.pack("<IB3x", 3, 1) + bytes(64) + LABEL + struct.pack("<3f", 7, 8, 9))
    + block(6, struct.pack("<f", 0.25))
    + block(7, struct.pack("<II5f", 1, 3, 1, 2, 3, 4, 0.75))
    + block(8, struct.pack("<fI28f", 6.5, 1 << 13, *range(14), 0, 0.5, *[0] * 11, 0.25))
)


def test_each_field_of_a_result_comes_from_its_offset():
    fields = {
        16: ("QQQqqII", 2**63 + 1, 2, 3, 4000, 9000, 6, 1 << 10 | 1 << 17),
        64: ("4BI", 1, 1, 1, 3, 20),
        72: ("QqqQqq", 10, 11, 12, 13, 14, 15),
        120: ("QQd", 16, 17, 630.5),
        150: ("BBfI2f2I16s2I2Iff", 3, 1, 1.5, 4, 21, 22, 23, 24, b"fused", 25, 26, 27, 28, 0.5, 0.125),
    }
    result = phasediv.decode(handmade.result(fields=fields, blocks=ALL_BLOCKS))
    label = phasediv.Label("größe.fits", 0xC0FFEE)
    expected = dict(
        run_id=2**63 + 1, sequence=2, tag=3, receipt_ns=4000, publication_ns=9000, config_generation=6,
        flags=("late", "step_high"), valid=True, replayed=True, clock="monotonic", exposure_clock="tai", waited_us=20,
        exposures=(phasediv.Exposure(10, 11, 12), phasediv.Exposure(13, 14, 15)), skipped=16, dropped=17,
        wavelength_nm=630.5, basis="noll", first_mode=2, lock="tracking", has_tip_tilt=True, misfit=1.5, iterations=4,
        flux_counts=(21, 22), saturated_px=(23, 24), backend="fused", bad_px=(25, 26), cosmic_px=(27, 28), strehl=0.5,
        halo_share=0.125, registration=phasediv.Registration(0.5, -1.5, 2), basis_file=label, sharpness=0.25,
        motion=phasediv.Motion("valid", 3, 1, 2, 3, 4, 0.75), latency_us=25, rms_nm=3, modes=range(2, 5),
        mode_names=("Z2 tip x", "Z3 tilt y", "Z4 defocus"), tail_rms_nm=6.5,
        calibration=phasediv.Calibration(
            {"sampling": 1, "blur_xy_px2": 13}, {"sampling": 0.5, "blur_xy_px2": 0.25}, ("blur_xy_px2",)
        ),
    )  # fmt: skip
    assert {name: getattr(result, name) for name in expected} == expected
    assert (result.coefficients_nm.tolist(), result.sigma_nm.tolist()) == ([1, 2, 3], [4, 5, 6])
    output, provisional = result.output, result.provisional
    assert (output.values.tolist(), output.takes_motion, output.reference, output.matrix) == (
        [7, 8, 9],
        True,
        None,
        label,
    )
    assert (provisional.basis, provisional.first_mode, provisional.nm.tolist()) == ("file", 4, [8, 9])


def test_a_result_cannot_be_changed_even_through_its_source():
    source = bytearray(handmade.result())
    result = phasediv.decode(source)
    source[216:220] = bytes(4)
    assert result.coefficients_nm[0] == 1
    with pytest.raises(ValueError, match="read-only"):
        result.coefficients_nm[0] = 0
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.valid = False


def test_what_was_not_measured_is_no_zero():
    weak = block(7, struct.pack("<II5f", 4, 1, 0, 0, 0, 0, 0.1))
    result = phasediv.decode(handmade.result(fields={64: ("B", 0)}, blocks=weak))
    assert math.isnan(result.rms_nm)
    assert (result.motion.valid, result.motion.status, result.motion.z2_nm) == (False, "weak", None)


def test_a_later_daemons_messages_are_read():
    blocks = block(99, b"abc") + block(99, b"") + block(6, struct.pack("<2f", 0.5, math.nan))
    fields = {60: ("I", 1 << 31), 144: ("3H", 9, 2, 3), 150: ("B", 8), 220: ("I", 5)}
    result = phasediv.decode(handmade.result(fields=fields, blocks=blocks, header_bytes=256))
    assert (result.flags, result.basis, result.lock, result.sharpness) == (("flag_31",), "basis_9", "lock_8", 0.5)
    assert result.coefficients_nm.tolist() == [1, 2, 3]
    beat = phasediv.decode(handmade.heartbeat(state=9, counters=range(70)))
    assert (beat.state, beat.counters["skipped"], beat.counters["counter_69"]) == ("state_9", 2, 69)
    picture = phasediv.decode(handmade.image(kind=9))
    assert (picture.kind, picture.pixels.tolist()) == ("kind_9", [[0, 1, 2], [3, 4, 5]])
    assert phasediv.decode(handmade.message(77, 16, {})) is None


@pytest.mark.parametrize(
    ("cause", "data"),
    [
        ("needs 16 bytes", b"PDIV"),
        ("starts with", b"HTTP" + handmade.result()[4:]),
        ("version 2", handmade.result(fields={6: ("H", 2)})),
        ("states", handmade.result()[:-4]),
        ("states", handmade.result() + bytes(8)),
        ("header of 4096", handmade.result(fields={8: ("I", 4096)})),
        ("header needs 216", handmade.result(fields={8: ("I", 208)})),
        ("coefficients needs", handmade.result(fields={148: ("H", 4)})),
        ("within 1 to 503", handmade.result(fields={146: ("H", 502)})),
        ("33 channels", handmade.result(blocks=block(10, struct.pack("<I4x", 33)))),
        ("channels needs 56", handmade.result(blocks=block(10, struct.pack("<I60x", 4)))),
        ("for other modes", handmade.result(blocks=block(11, struct.pack("<3H2xf", 1, 4, 1, 5)))),
        ("not finite", handmade.result(values=(1, math.nan))),
        ("not finite", handmade.result(fields={152: ("f", math.inf)})),
        ("block of 4294967295", handmade.result(blocks=struct.pack("<II", 99, 2**32 - 1))),
        ("output needs", handmade.result(blocks=block(5, struct.pack("<I132x", 2**30)))),
        ("twice", handmade.result(blocks=2 * block(6, bytes(4)))),
        ("pixels needs", handmade.image(fields={120: ("IIHB", 16384, 16384, 1, 3)})),
        ("sides of 1", handmade.image(fields={120: ("IIHB", 0, 2, 1, 1)})),
        ("pixel type 4", handmade.image(fields={130: ("B", 4)})),
        ("counters needs", handmade.message(4, 96, {64: ("I", 2**32 - 1)})),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_message_is_refused_with_the_cause(cause, data):
    with pytest.raises(phasediv.InputError, match=cause):
        phasediv.decode(data)


def test_damage_raises_nothing_else_and_lets_no_nan_through():
    chance = random.Random(1)
    refused = 0
    for _ in range(3000):
        data = bytearray(chance.choice([handmade.result(blocks=ALL_BLOCKS), handmade.image(), handmade.heartbeat()]))
        del data[chance.choice([len(data), chance.randrange(16, len(data))]) :]
        struct.pack_into("<I", data, 12, len(data))
        for _ in range(3):
            at = chance.randrange(len(data) - 1)
            data[at : at + 2] = chance.choice([b"\xff\xff", bytes(2), chance.randbytes(2)])
        try:
            message = phasediv.decode(data)
        except phasediv.InputError:
            refused += 1
        else:
            assert np.isfinite(getattr(message, "coefficients_nm", 0)).all()
    assert 0 < refused < 3000


def test_the_version_is_the_programs():
    assert f'#define PD_VERSION "{phasediv.__version__}"' in (ROOT / "include/phasediv/version.h").read_text()


def test_the_words_are_the_librarys():
    def name(function, number):
        return (ctypes.CFUNCTYPE(ctypes.c_char_p, ctypes.c_int)((function, library.load()))(number) or b"").decode()

    for mode in range(1, 121):
        assert phasediv.mode_name(mode) == f"Z{mode} {name('pd_mode_name', mode)}".strip()
    for number in range(64):
        assert names.COUNTERS.get(number, "unknown") == name("pd_counter_name", number)
        assert names.STATES.get(number, "unknown") == name("pd_daemon_state_name", number)
    header = (ROOT / "include/phasediv/types.h").read_text()
    assert list(phasediv.FLAG_MEANINGS.items()) == re.findall(r'^ +\{ "(\w+)", "(.*)" \},$', header, re.MULTILINE)
    for prefix, table in (("LOCK", names.LOCKS), ("MOTION", {0: "off"} | names.MOTION_STATUSES)):
        assert table == {int(value): word.lower() for word, value in re.findall(rf"PD_{prefix}_(\w+) = (\d+)", header)}
    assert [phasediv.mode_name(mode, "file") for mode in (3, 4)] == ["Z3 tilt y", "M4"]
