"""What the monitor computes: its history, verdict, clock, map and pictures."""

import base64
import io
import math

import handmade
import numpy as np
import phasediv
import pytest

Image = pytest.importorskip("PIL.Image")

from phasediv.monitor import banner, pictures, wavefront  # noqa: E402
from phasediv.monitor.history import BINS, SPANS_S, History, Recent  # noqa: E402
from phasediv.monitor.pictures import SteadyScale  # noqa: E402
from phasediv.monitor.results import Published  # noqa: E402
from phasediv.monitor.status import Status  # noqa: E402


def test_one_bad_result_among_thousands_shows_in_every_span():
    history = History()
    for sequence in range(1, 24001):
        if sequence != 20000:
            history.add(
                1, sequence, sequence / 8000, {5000: None, 12000: 900.0}.get(sequence, 10.0), sequence == 7, False
            )
    for span_s in SPANS_S:
        bins = history.describe(span_s, 3.0)
        assert [sum(each[count] for each in bins) for count in ("valid", "invalid", "lost")] == [23998, 1, 1]
        assert (min(each["rms_nm"][0] for each in bins), max(each["rms_nm"][2] for each in bins)) == (10, 900)
    assert [index for index, each in enumerate(history.describe(60, 3.0)) if not each["joined"]] == [0, 3, 12]
    assert history.count_recent(3, 3.0) == Recent(read=23999, invalid=1, late=1)


@pytest.mark.parametrize(
    ("run_id", "sequence", "time_s", "joined"),
    [(1, 6, 6.3, True), (1, 6, 9, False), (1, 7, 6, False), (2, 6, 6, False)],
)
def test_at_one_hertz_the_line_breaks_only_where_something_is_missing(run_id, sequence, time_s, joined):
    history = History()
    for second in range(1, 6):
        history.add(1, second, second, 10.0, False, False)
    history.add(run_id, sequence, time_s, 10.0, False, False)
    *_, before, last = history.describe(60, 10)
    assert (before["joined"], last["joined"], last["lost"]) == (True, joined, sequence - 6)


def test_a_night_fills_no_more_than_the_bins():
    history = History()
    for step in range(5000):
        history.add(1, step, 10.0 * step, None, False, False)
    assert all(len(history.describe(span_s, 0)) == BINS for span_s in SPANS_S)  # all that is kept, whatever its age
    assert [each["rms_nm"] for each in history.describe(60, 49995)] == [None] * 6


@pytest.mark.parametrize(
    ("age_s", "recent", "flags", "expected"),
    [
        (2.9, Recent(8000, 0, 0), 0, "LIVE"),
        (0, Recent(8000, 1, 5), 0, "SOME INVALID: 1 of the last 8000"),
        (0, Recent(8000, 0, 5), 0, "LATE: 5 of the last 8000"),
        (0, Recent(8000, 0, 0), 1 << 12, "FLAGGED: The frames fit far better"),
        (0, Recent(8000, 0, 0), 1 << 30, "FLAGGED: Flag 30"),
        (3.1, Recent(0, 0, 0), 0, "STALE: The daemon drops frames without a partner"),
    ],
)
def test_a_valid_last_result_does_not_hide_the_others(age_s, recent, flags, expected):
    status = Status({"state": "no frames"}, 100, {"dropped_unpaired": 99, "dropped_short": 50}, ())
    last = Published(phasediv.decode(handmade.result(fields={60: ("I", flags)})), 100 - age_s)
    found = banner.of_daemon(status, last, recent, None, 100, 3)
    assert f"{found.title}: {found.detail}".startswith(expected)


def test_the_map_is_that_of_hcipy():
    hcipy = pytest.importorskip("hcipy")
    grid, modes = hcipy.make_pupil_grid(wavefront.SIDE_PX), range(2, 121)
    coefficients_nm = np.random.default_rng(1).normal(0, 10, len(modes)).astype(np.float32)
    planes = hcipy.make_zernike_basis(117, 1, grid, starting_mode=4)
    expected = planes.linear_combination(coefficients_nm[2:]).shaped
    pupil = hcipy.make_obstructed_circular_aperture(1, 0.3)(grid).shaped > 0
    path = wavefront.path_nm(modes, coefficients_nm, 0.3)
    assert (np.isfinite(path) == pupil).all()
    assert path[pupil] == pytest.approx(np.asarray(expected)[pupil], abs=0.01)


def levels_of(picture):
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(picture.png_base64))))


def test_the_map_has_y_up_and_the_colours_of_its_bar():

    coma_y = phasediv.decode(handmade.result(values=(0, 0, 0, 0, 0, 100) + (1,) * 6))
    picture = wavefront.Mapper().draw(coma_y, {"obscuration": 0.0})
    stops_nm = np.linspace(-1, 1, len(wavefront.COLOURS)) * picture.facts["limit_nm"]
    radius = 1 - 1 / wavefront.SIDE_PX
    rim_nm = 100 * math.sqrt(8) * (3 * radius**3 - 2 * radius)
    for row, nm in (0, rim_nm), (-1, -rim_nm):
        colour = [np.interp(nm, stops_nm, tone) for tone in np.transpose(picture.facts["colours"])]
        assert levels_of(picture)[row, wavefront.SIDE_PX // 2] == pytest.approx([*colour, 255], abs=1)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("is_point", [False, True])
@pytest.mark.parametrize("value", [0, np.nan, np.inf, 3e38])
def test_a_frame_without_structure_is_black(value, is_point):
    picture = pictures.of_frame(np.full((3, 2000), value, np.float32), is_point)
    assert not levels_of(picture).any() and np.isfinite(picture.facts["counts"]).all()


def test_a_star_survives_a_large_frame_and_a_hot_pixel():
    frame = np.zeros((1024, 2048), np.uint16)
    frame[1:3, 1001:1003] = 500
    levels = levels_of(pictures.of_frame(frame, True))
    assert levels.shape == (256, 512) and levels[-1, 250] == 255
    frame[700, 700] = 60000
    assert pictures.around_peak(frame, 16)[1:3, 7:9].tolist() == [[500, 500], [500, 500]]


def test_a_scale_holds_the_peak_and_does_not_flicker():
    scale = SteadyScale()
    assert [scale.limit_for(peak) for peak in (0, 95, 101, 95, 149, 151, 40)] == [1, 150, 150, 150, 150, 200, 60]
