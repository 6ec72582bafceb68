"""Which files are solved together. Swapped channels fit perfectly and are wrong, so their order is never guessed."""

import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..errors import InputError
from .inputs import Input
from .writing import say, short

ADVICE = "If each channel has its own files, name them, channel 0 first: --channels 'focus_*.fits' 'defocus_*.fits'"
_CHANNEL_WORD = re.compile(r"(?:de)?focus|(?<![a-z])(?:cam|camera|ch|chan|channel)[-_ ]?[012](?![0-9])", re.IGNORECASE)


@dataclass(frozen=True)
class Source:
    """What one `phasediv solve` is given: a file, or one for each channel."""

    paths: tuple[Path, ...]
    fault: str = ""  # why it cannot be solved

    @property
    def name(self) -> str:
        return " + ".join(map(short, self.paths))


def _is_cube(path: Path) -> bool:
    from astropy.io import fits

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            if not path.is_file():
                return False
            with path.open("rb") as file, fits.open(file) as hdus:
                shape = next(hdu.shape for hdu in hdus if hdu.is_image and len(hdu.shape) >= 2)
    except Exception:  # whatever is wrong with it, the solver will say
        return False
    return len(shape) == 3 and shape[0] > 1


def _refuse_ambiguous_channels(plain: Sequence[Path]) -> None:
    def refuse(first: Path, second: Path, why: str) -> None:
        raise InputError(
            f"{short(first)} and {short(second)} {why}. {ADVICE}. If the channels alternate within each file, "
            "add --cubes=pairs"
        )

    by_common_name: dict[str, Path] = {}
    for path in plain:
        if (other := by_common_name.setdefault(_CHANNEL_WORD.sub("*", str(path)), path)) != path:
            refuse(other, path, "are named like the two channels of a pair")
    if len(plain) == 2 and all(map(_is_cube, plain)):
        refuse(plain[0], plain[1], "are both cubes, which is ambiguous")


def one_by_one(inputs: Sequence[Input], is_stated: bool) -> list[Source]:
    if not is_stated:
        _refuse_ambiguous_channels([each.path for each in inputs if each.recorded_backend is None])
    return [Source((each.path,)) for each in inputs]


def _shared_part(path: Path, pattern: str) -> tuple[str, ...] | None:
    """The folder above what the pattern spans, and what its * stands for."""
    before, after = map(re.escape, pattern.removeprefix("./").split("*"))
    match = re.fullmatch(rf"(|.*/){before}([^/]*){after}", str(path), re.DOTALL)
    return match.groups() if match else None


def by_name(inputs: Sequence[Input], patterns: Sequence[str]) -> list[Source]:
    """A file without its partners is a fault of its own. Recordings have every channel, and stand alone."""
    shared = {each.path: [_shared_part(each.path, p) for p in patterns] for each in inputs}
    groups: dict[tuple[str, ...], dict[int, Path]] = {}
    for path, parts in shared.items():
        for channel, part in enumerate(parts):
            if part:
                groups.setdefault(part, {})[channel] = path
    sources = []
    for each in inputs:
        fits = [(channel, part) for channel, part in enumerate(shared[each.path]) if part]
        if each.recorded_backend is not None:
            sources.append(Source((each.path,)))
        elif len(fits) > 1:
            first, second = (patterns[channel] for channel, _ in fits[:2])
            raise InputError(f"{short(each.path)} fits both {first} and {second}; make them more exact")
        elif not fits:
            sources.append(Source((each.path,), f"its name fits neither {' nor '.join(patterns)}"))
        else:
            channel, part = fits[0]
            if missing := [pattern for other, pattern in enumerate(patterns) if other not in groups[part]]:
                sources.append(Source((each.path,), f"its partner {missing[0].replace('*', part[1])} is missing"))
            elif channel == 0:
                sources.append(Source(tuple(groups[part][other] for other in range(len(patterns)))))
    example = next((source.paths for source in sources if len(source.paths) > 1), None)
    if not example:
        how_many = "two" if len(patterns) == 2 else len(patterns)
        raise InputError(f"no {how_many} files are named {' and '.join(patterns)}, with the same text for *")
    say(f"channel 0 is {short(example[0])}, channel 1 is {short(example[1])}, and so on")
    return sources
