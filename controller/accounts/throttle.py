"""Failed sign-ins, counted by client address in this process's memory."""

import ipaddress
import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from controller.clock import MINUTE, SECOND, now
from controller.errors import TooMany, Unauthenticated

FAILURES = 10
WINDOW = 5 * MINUTE
ADDRESSES = 10_000


class Throttle:
    """Only a failure is ever turned away, so that a stranger at the same address locks nobody out."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._windows: dict[str, tuple[int, set[int]]] = {}

    @contextmanager
    def attempt(self, address: str, secret: str) -> Iterator[None]:
        try:
            yield
        except Unauthenticated as error:
            if wait := self._count(_network(address), hash(secret)):
                raise TooMany(f"{error} Too many sign-ins from your address have failed.", wait) from None
            raise

    def _count(self, network: str, guess: int) -> int:
        """The seconds to wait, if any. A client that repeats one stale token has failed once."""
        with self._lock:
            at = now()
            until, guesses = self._windows.pop(network, (0, set()))
            if until <= at:
                until, guesses = at + WINDOW, set()
            if len(guesses) <= FAILURES:
                guesses.add(guess)
            self._windows[network] = until, guesses
            if len(self._windows) > ADDRESSES:
                del self._windows[next(iter(self._windows))]
            return math.ceil((until - at) / SECOND) if len(guesses) > FAILURES else 0


def _network(address: str) -> str:
    """One IPv6 client has a whole /64 to choose from."""
    try:
        parsed = ipaddress.ip_address(address)
    except ValueError:
        return ""
    if isinstance(parsed, ipaddress.IPv4Address):
        return str(parsed)
    return str(parsed.ipv4_mapped or parsed.packed[:8].hex())
