import time
from abc import ABC, abstractmethod
from typing import NoReturn

from ..errors import Error

_RETRY_S = 0.5


class Follower(ABC):
    """Keeps the latest of something from the daemon. Its sockets belong to the thread that calls `run`.

    It sleeps between looks and never waits on a socket or lane for results, so the daemon has nobody to wake."""

    interval_s: float
    problem: str | None = None  # why the last look failed

    @abstractmethod
    def look(self) -> None: ...

    def run(self) -> NoReturn:
        while True:
            try:
                self.look()
                self.problem = None
            except Error as error:
                self.problem = str(error)
            time.sleep(_RETRY_S if self.problem else self.interval_s)
