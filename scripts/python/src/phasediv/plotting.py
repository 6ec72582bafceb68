"""The figure of a Fit: the wavefront and its coefficients on the left, and a column for each channel on the right."""

import os
import textwrap
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Normalize, PowerNorm
from matplotlib.figure import Figure, SubFigure
from matplotlib.ticker import MaxNLocator

from .fit import Fit
from .messages import Floats

_MAX_COLUMNS = 7  # of a longer stack, so many channels are shown
_RESIDUAL_SIGMAS = 5
_PANEL_INCHES = 2.3
_TITLE_COLUMNS = 80


def _show(axes: Axes, image: Floats, title: str, **style: Any) -> Any:
    axes.set(xticks=[], yticks=[], title=title, visible=True)
    return axes.imshow(image, origin="lower", interpolation="nearest", **style)


def _draw_wavefront(part: SubFigure, fit: Fit, path_nm: Floats) -> None:
    pupil, bars = part.subplots(2, height_ratios=(3, 2))
    limit_nm = max(float(np.nanmax(np.abs(path_nm))), 1)
    image = _show(pupil, path_nm, "Wavefront", cmap="RdBu_r", norm=Normalize(-limit_nm, limit_nm))
    part.colorbar(image, label="nm", shrink=0.8)
    shaping = slice(4 - fit.first_mode, None)
    bars.bar(fit.modes[shaping], fit.coefficients_nm[shaping], yerr=fit.sigma_nm[shaping])
    bars.set_xlabel("Noll index" if fit.basis == "noll" else "Mode")
    bars.set_ylabel("Command" if fit.basis == "commands" else "nm RMS")
    bars.xaxis.set_major_locator(MaxNLocator(integer=True))


def _draw_channels(part: SubFigure, fit: Fit, frames: Floats, residual: Floats, columns: int) -> None:
    is_point = len(residual) == len(frames)
    grid = part.subplots(3, columns, squeeze=False)
    for axes in grid.flat:
        axes.set_visible(False)
    for column, channel in enumerate(np.linspace(0, len(frames) - 1, columns).round().astype(int)):
        frame = frames[channel]
        # A frame and its model share a scale, whose root shows a point's rings.
        darkest = np.nanmedian(frame) if is_point else np.nanmin(frame)
        scale = PowerNorm(0.4 if is_point else 1, float(darkest), float(np.nanmax(frame)), clip=True)
        _show(grid[0, column], frame, f"Channel {channel}", cmap="gray", norm=scale)
        if fit.model is not None and channel < len(fit.model):
            model_scale = scale if is_point else None
            title = "Model" if is_point else "Model: the restored scene"
            _show(grid[1, column], fit.model[channel], title, cmap="gray", norm=model_scale)
        if channel < len(residual):
            noise_scale = Normalize(-_RESIDUAL_SIGMAS, _RESIDUAL_SIGMAS)
            image = _show(grid[2, column], residual[channel], "Residual", cmap="RdBu_r", norm=noise_scale)
    part.colorbar(image, ax=grid[2], label="Noise, σ", shrink=0.8)


def draw(fit: Fit, path: str | os.PathLike[str] | None) -> Figure:
    columns = min(len(fit.flux_counts), _MAX_COLUMNS)
    options: dict[str, Any] = {
        "figsize": (_PANEL_INCHES * (columns + 2.4), _PANEL_INCHES * 3.2),
        "layout": "constrained",
    }
    if path is None:
        from matplotlib import pyplot  # which may need a display

        figure = pyplot.figure(**options)
    else:
        figure = Figure(**options)
    unit = "in the commands' unit" if fit.basis == "commands" else "nm RMS"
    verdict = f"{fit.rms_nm:.3g} {unit}" if fit.valid else f"Not valid: {', '.join(fit.flags)}"
    verdict += f"; misfit {fit.misfit:.2f}" if fit.misfit else ""
    figure.suptitle("\n".join([verdict, *textwrap.wrap(fit.cause, _TITLE_COLUMNS)]), parse_math=False)
    left, right = figure.subfigures(1, 2, width_ratios=(2, columns + 0.4), squeeze=False)[0]
    if fit.wavefront_nm is not None:
        _draw_wavefront(left, fit, fit.wavefront_nm)
    if fit.frames is not None and fit.residual is not None:
        _draw_channels(right, fit, fit.frames, fit.residual, columns)
    if path is not None:
        figure.savefig(path)
    return figure
