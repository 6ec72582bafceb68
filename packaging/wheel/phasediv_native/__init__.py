"""Holds a wheel's programs in bin/ and its library in lib/, and starts the programs.

It is apart from the package `phasediv` so that starting one imports nothing of that."""

import os
import signal
import sys


def _become(program: str) -> None:
    for number in signal.SIGPIPE, signal.SIGXFSZ:  # Python ignores these, and a program would inherit that
        signal.signal(number, signal.SIG_DFL)
    path = os.path.join(os.path.dirname(__file__), "bin", program)
    os.execv(path, [path, *sys.argv[1:]])


def phasediv() -> None:
    _become("phasediv")


def phasedivd() -> None:
    _become("phasedivd")
