"""What the telescope looks at: squares of SCENE_PX, in electrons a pixel."""

from pathlib import Path

import numpy as np
from astropy.io import fits
from scipy import ndimage, spatial
from telescope import SCENE_ELECTRONS, SCENE_FRAME_PX, SCENE_PX, Array

_GRANULE_PX = 20  # 1.3 arcseconds
_GRANULATION_CONTRAST = 0.14


def granulation(seed: int) -> Array:
    """Bright cells between dark lanes: a warped Voronoi pattern, mottled, with a mean of SCENE_ELECTRONS."""
    random = np.random.default_rng(seed)

    def smooth_noise(width_px: float) -> Array:
        noise: Array = ndimage.gaussian_filter(random.normal(size=(SCENE_PX, SCENE_PX)), width_px)
        return noise / float(noise.std())

    centres = random.uniform(0, SCENE_PX, ((SCENE_PX // _GRANULE_PX) ** 2, 2))
    places = np.stack([axis + 1.5 * smooth_noise(4) for axis in np.indices((SCENE_PX, SCENE_PX))], axis=-1)
    distances, cells = spatial.KDTree(centres).query(places, k=2)
    from_lane_px = (distances[..., 1] - distances[..., 0]) / 2
    light = np.tanh(from_lane_px / 3) * random.uniform(0.7, 1.3, len(centres))[cells[..., 0]]
    light = ndimage.gaussian_filter(light + 0.1 * smooth_noise(1.5), 0.7)
    scene: Array = SCENE_ELECTRONS * (1 + _GRANULATION_CONTRAST * (light - light.mean()) / light.std())
    return scene


def _first_plane(path: Path) -> Array:
    try:
        with path.open("rb") as file, fits.open(file, memmap=False) as hdus:
            for hdu in hdus:
                if hdu.is_image and len(hdu.shape) >= 2 and all(hdu.shape):
                    return np.array(hdu.data[(0,) * (len(hdu.shape) - 2)], dtype=float)
    except (OSError, TypeError, ValueError) as error:
        raise ValueError(f"cannot read {path} as FITS: {error}") from error
    raise ValueError(f"{path} holds no image")


def from_fits(path: Path) -> Array:
    """The centre of the file's first plane, a pixel to a pixel. The frame's brightest pixel has SCENE_ELECTRONS.

    A smaller image is continued by reflection, outside the frame. Negative and undefined pixels are dark."""
    image = _first_plane(path)
    if min(image.shape) < SCENE_FRAME_PX:
        raise ValueError(f"{path} is {image.shape[1]} x {image.shape[0]} px; expected {SCENE_FRAME_PX} or more a side")

    def centre(plane: Array, side_px: int) -> Array:
        top, left = (max(length - side_px, 0) // 2 for length in plane.shape)
        return plane[top : top + side_px, left : left + side_px]

    image = centre(image, SCENE_PX)
    image = np.where(np.isfinite(image) & (image > 0), image, 0)
    lacking = [SCENE_PX - length for length in image.shape]
    image = np.pad(image, [(count // 2, count - count // 2) for count in lacking], mode="symmetric")
    peak = float(centre(image, SCENE_FRAME_PX).max())
    if not peak:
        raise ValueError(f"{path} has no light in its central {SCENE_FRAME_PX} px")
    return image * (SCENE_ELECTRONS / peak)
