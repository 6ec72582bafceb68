"""The mosaic keeps channel 0's header, and its coordinates follow the pixels."""

import itertools
import math

from fitsfile import extension, filled, primary, read_primary, stack
from tiles_case import BIAS, TilesCase, at, config, drawn

WIDTH, HEIGHT = 150, 140
REFERENCE = {"CRPIX1": 40.5, "CRPIX2": -12.0}
SYSTEMS = {
    "increments": {**REFERENCE, "CDELT1": -2.0, "CDELT2": 3.0},
    "angle": {**REFERENCE, "CDELT1": -2.0, "CDELT2": 3.0, "CROTA2": 25.0},
    "sparse PC": {**REFERENCE, "CDELT1": -2.0, "CDELT2": 3.0, "PC1_2": 0.3},
    "no reference pixel": {"CDELT1": 2.0},
    "CD with SIP": {
        **REFERENCE,
        **{"CD1_1": -1.0, "CD1_2": 0.2, "CD2_2": 1.5},
        **{"A_ORDER": 3, "A_2_0": 0.001, "A_1_2": 0.0002, "B_ORDER": 2, "B_1_1": -0.003},
    },
}


def world(keys: dict, x: float, y: float, alternate: str = "") -> list[float]:
    """A pixel's intermediate world coordinates, by the FITS standard and the SIP convention."""

    def value(key, default=0.0):
        return float(keys.get(key + alternate, default))

    u, v = x + 1 - value("CRPIX1"), y + 1 - value("CRPIX2")
    powers = [(p, q) for p in range(4) for q in range(4)]
    u, v = (d + sum(value(f"{s}_{p}_{q}") * u**p * v**q for p, q in powers) for d, s in ((u, "A"), (v, "B")))
    if any(key.startswith("CD1_") for key in keys) and not alternate:
        return [value(f"CD{i}_1") * u + value(f"CD{i}_2") * v for i in (1, 2)]
    if "CROTA2" in keys and not alternate:
        turned = complex(value("CDELT1") * u, value("CDELT2") * v) * 1j ** (value("CROTA2") / 90)
        return [turned.real, turned.imag]
    return [value(f"CDELT{i}", 1) * (value(f"PC{i}_1", i == 1) * u + value(f"PC{i}_2", i == 2) * v) for i in (1, 2)]


class Header(TilesCase):
    """Channel 1 is dark, so the mosaic is channel 0, in which a pixel's value tells where it came from."""

    def setUp(self):
        super().setUp()
        self.ramps = [drawn(WIDTH, HEIGHT, lambda x, y, axis=axis: BIAS + (x, y)[axis]) for axis in (0, 1)]
        self.dark = filled(HEIGHT, WIDTH, BIAS)

    def keys(self) -> dict[str, str]:
        return read_primary(self.folder / "mosaic.fits")[1]

    def test_world_coordinates_follow_the_pixels(self):
        self.write("dark.fits", primary(stack([self.dark] * 2)))
        alternate = {"CRPIX1B": 7.0, "CDELT2B": 4.0}
        placements = ["", "flip_x = true;", "transpose = true; flip_y = true;", "scale = 1.03; rotation_deg = 2.0;"]
        for (name, system), placement in itertools.product(SYSTEMS.items(), placements):
            with self.subTest(system=name, placement=placement):
                self.write("ramps.fits", primary(stack(self.ramps), **system, **alternate, LTV1=-10.0))
                self.write("placed.cfg", config(120, f"origin = [12, 9]; {placement}", "origin = [4, 6];"))
                _, mosaic = self.tiles("--cubes=channels", "ramps.fits", "dark.fits", config="placed.cfg", size=120)
                keys = self.keys()
                for x, y in (20, 25), (100, 30), (60, 105):
                    old = [at(plane, x, y) for plane in mosaic.planes()]
                    self.assertLess(math.dist(world(keys, x, y), world(system, *old)), 0.2)
                    self.assertLess(math.dist(world(keys, x, y, "B"), world(alternate, *old, "B")), 0.2)
                    detector = old[0] + 1 + 10, old[1] + 1
                    for i, pixel in (1, x + 1), (2, y + 1):
                        moved = sum(float(keys.get(f"LTM{i}_{j}", i == j)) * detector[j - 1] for j in (1, 2))
                        self.assertAlmostEqual(moved + float(keys[f"LTV{i}"]), pixel, delta=0.05)

    def test_what_still_holds_is_kept_and_the_rest_is_not(self):
        kept = {"OBJECT": "a / b", "WAVELNTH": 6173, "BUNIT": "DN", "CRPIX1": 40.5, "DATASEC": "[1:150,1:140]"}
        stale = {"BZERO": 32768, "BSCALE": 1, "BLANK": -1, "DATAMAX": 9}
        planes = {"CTYPE3": "CHANNEL", "PC1_3": 0.0, "WCSAXES": 3}
        observation = primary(TELESCOP="Sunrise", OBJECT="overruled", **{"NO GOOD!": 1})
        frames = extension(stack([self.ramps[0], self.dark]), 16, EXTNAME="SCI", **kept, **stale, **planes)
        self.tiles(self.write("frames.fits", observation + extension(self.dark, EXTNAME="MASK", FLAGGED=1) + frames))
        keys = self.keys()
        self.assertEqual([keys[key] for key in ("BITPIX", "NAXIS", "WAVELNTH", "CRPIX1")], ["-32", "2", "6173", "40.5"])
        self.assertEqual([keys[key].strip("' ") for key in ("BUNIT", "TELESCOP")], ["DN", "Sunrise"])
        self.assertFalse({*stale, *planes, "XTENSION", "PCOUNT", "EXTNAME", "FLAGGED"} & set(keys))
        raw = (self.folder / "mosaic.fits").read_bytes()
        self.assertTrue(b"OBJECT  = 'a / b" in raw and b"overruled" not in raw and "DATASEC" in keys)

    def test_a_channel_of_its_own_keeps_its_third_axis(self):
        self.write("ramps.fits", primary(stack(self.ramps), CTYPE3="TIME", DATASEC="[1:150,1:140]"))
        self.write("dark.fits", primary(stack([filled(130, 130, BIAS)] * 2)))
        self.tiles("--cubes=channels", "ramps.fits", "dark.fits")
        self.assertEqual({"CTYPE3", "DATASEC", "CRPIX1"} & set(self.keys()), {"CTYPE3"})
