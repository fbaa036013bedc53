"""Running a benchmark as a command, and waiting for things."""

import signal
import sys
import time
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from controller.errors import HermeticError

T = TypeVar("T")


def run(main: Callable[[], None]) -> None:
    """So that a benchmark cleans up when it is terminated, too."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("Terminated."))
    try:
        main()
    except HermeticError as error:
        sys.exit(str(error))


def positive(text: str) -> int:
    """The type of a flag that gives a size."""
    if (number := int(text)) < 1:
        raise ValueError(text)
    return number


def in_parallel(work: Callable[..., T], *arguments: Collection[Any]) -> list[T]:
    """Like `map`, with a thread for each call."""
    with ThreadPoolExecutor(len(arguments[0])) as threads:
        return list(threads.map(work, *arguments))


def wait_for(probe: Callable[[], T], what: str, seconds: float = 120, pause: float = 0.05) -> T:
    """The first true value of `probe()`."""
    deadline = time.monotonic() + seconds
    while not (value := probe()):
        if time.monotonic() > deadline:
            raise SystemExit(f"Waited {seconds:g} seconds for {what}.")
        time.sleep(pause)
    return value
