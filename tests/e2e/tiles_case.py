"""A base for tests of phasediv solve --tile."""

import math
import struct

from command_case import CONFIG, SIZE, CommandCase
from fitsfile import BLOCK, CARD, Image, primary, read_primary, stack

BIAS = 100
WAVEFRONT = "4=40,8=-30"


def config(size: object = SIZE, first: str = "", second: str = "") -> str:
    """The usual instrument with another frame.size, and further keys in each channel."""
    text = CONFIG.replace(f"size = {SIZE}", f"size = {size}")
    return text.replace("pv = 0.0;", f"pv = 0.0; {first}").replace("pv = 1.0;", f"pv = 1.0; {second}")


def drawn(width: int, height: int, pixel) -> Image:
    return Image((height, width), [pixel(x, y) for y in range(height) for x in range(width)])


def at(image: Image, x: int, y: int) -> float:
    return image.values[y * image.shape[-1] + x]


def rms(values) -> float:
    squares = [value * value for value in values]
    return math.sqrt(sum(squares) / len(squares))


def difference(first: Image, second: Image, columns: range, rows: range, offset: float = 0) -> float:
    return rms(at(first, x, y) + offset - at(second, x, y) for y in rows for x in columns)


class TilesCase(CommandCase):
    def render(self, text: str, *options: str, wavefront: str = WAVEFRONT) -> tuple[list[Image], list[float]]:
        """Writes field.fits and field.cfg, and returns the frames and the first pair's true modes from Z4 on."""
        self.write("field.cfg", text)
        options = ("--scene", "granulation", "--type", "float32", "--zernike", wavefront, *options)
        truths = self.simulate("field.fits", *options, config="field.cfg")
        return read_primary(self.folder / "field.fits")[0].planes(), truths[0]["coefficients_nm"][2:]

    def save(self, frames: list[Image], **keys: object) -> str:
        return self.write("frames.fits", primary(stack(frames), **keys))

    def tiles(self, *arguments: str, config: str = "sensor.cfg", size: int = SIZE) -> tuple[list[dict], Image]:
        results = self.solve(*arguments, "--tile", str(size), "--restored", "mosaic.fits", config=config)
        return results, read_primary(self.folder / "mosaic.fits")[0]

    def untiled(self) -> Image:
        """field.fits restored in one piece, which cannot have a seam."""
        [result] = self.solve("field.fits", "--restored", "plain.fits", config="field.cfg")
        self.assertTrue(result["valid"])
        return read_primary(self.folder / "plain.fits")[0].planes()[0]

    def assert_seamless(self, mosaic: Image, whole: Image, focused: Image, columns: range, rows: range) -> None:
        """No column or row is off the whole restoration by more than a small part of what restoring changes.
        The tiles' own noise filters make 0.1 to 0.2 of it, and a tile's faded edge would make 0.8."""
        lines = [(range(x, x + 1), rows) for x in columns] + [(columns, range(y, y + 1)) for y in rows]
        worst = max(difference(mosaic, whole, *line) for line in lines)
        self.assertLess(worst, 0.25 * difference(whole, focused, columns, rows, BIAS))

    def assert_recovered(self, results: list[dict], truth: list[float]) -> None:
        self.assertTrue(results)
        for result in results:
            self.assertTrue(result["valid"], result)
            self.assertLess(math.dist(result["coefficients_nm"][2:], truth), 5, result["tile"])

    def extension(self, name: str, extname: str) -> tuple[dict[str, str], bytes]:
        """Its header's values as text, and the file from its data on."""
        raw = (self.folder / name).read_bytes()
        for start in range(0, len(raw), BLOCK):
            keys, end = {}, start
            while raw.startswith(b"XTENSION", start) and (key := raw[end : end + 8].decode().strip()) != "END":
                keys[key] = raw[end + 10 : end + CARD].decode().split(" /")[0].strip(" '")
                end += CARD
            if keys.get("EXTNAME") == extname:
                return keys, raw[(end // BLOCK + 1) * BLOCK :]
        self.fail(f"{name} has no {extname}")

    def true_object(self) -> Image:
        keys, data = self.extension("field.fits", "TRUTH_OBJECT")
        shape = int(keys["NAXIS2"]), int(keys["NAXIS1"])
        return Image(shape, list(struct.unpack_from(f">{math.prod(shape)}f", data)))

    def table(self) -> list[dict[str, list]]:
        keys, data = self.extension("mosaic.fits", "TILES")
        rows, offset = [], 0
        for _ in range(int(keys["NAXIS2"])):
            rows.append({})
            for column in range(1, int(keys["TFIELDS"]) + 1):
                layout = ">" + keys[f"TFORM{column}"].replace("K", "q").replace("D", "d")
                rows[-1][keys[f"TTYPE{column}"]] = list(struct.unpack_from(layout, data, offset))
                offset += struct.calcsize(layout)
        return rows
