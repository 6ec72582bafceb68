"""For scripts/test-install: solves a star with an installed package, and fails if the wavefront is wrong.

Its arguments are the frames, the truth as JSON, the largest error in nm, and the pupil's file if there is one."""

import json
import sys
from pathlib import Path

import numpy as np
from astropy.io import fits

import phasediv

frames, truth, limit_nm, *pupil = sys.argv[1:]
fit = phasediv.solve(
    fits.getdata(frames)[0],
    wavelength_nm=1650,
    sampling=3,
    defocus_waves_pv=[0, 1],
    last_mode=36,
    pupil_file=pupil[0] if pupil else None,
)
fit.plot("fit.png")

true_nm = np.ravel(np.atleast_2d(json.loads(Path(truth).read_text())["coefficients_nm"])[0])[-33:]
error_nm = np.linalg.norm(fit.coefficients_nm[2:] - true_nm)
print(f"{fit.rms_nm:.1f} nm RMS on {fit.backend}, with an error of {error_nm:.1f} nm")
libraries = {line.split()[-1] for line in Path("/proc/self/maps").read_text().splitlines() if "libphasediv" in line}
assert libraries and all(path.startswith(sys.prefix) for path in (phasediv.__file__, *libraries)), libraries
assert fit.valid and error_nm < float(limit_nm)
