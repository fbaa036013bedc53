"""Who gets a place next. It does no I/O.

1. No user has more than `per_user` places, and all together have no more than `total`.
2. The user with the fewest places in use goes first. Among equals, it is whoever has gone longest unserved.
3. One user's sessions go in the order that they came.
4. An idle place yields to a waiter, the least recently used first. A place in use never does.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple


class Caps(NamedTuple):
    per_user: int
    total: int


class Place(NamedTuple):
    sandbox_id: str
    user_id: str
    idle: bool
    used_at: int


class Waiter(NamedTuple):
    session_id: str
    user_id: str
    since: int


@dataclass(frozen=True)
class Enter:
    replacing: str | None = None
    """The idle sandbox that must be stopped first."""


@dataclass(frozen=True)
class Wait:
    reason: str


Verdict = Enter | Wait


def has_room(caps: Caps, claims: Sequence[Place | Waiter], user_id: str) -> bool:
    """Whether a place would be left for this user with every waiter served and nobody pushed out."""
    return len(claims) < caps.total and sum(claim.user_id == user_id for claim in claims) < caps.per_user


def decide(
    caps: Caps, places: Sequence[Place], waiters: Sequence[Waiter], served_at: Mapping[str, int]
) -> dict[str, Verdict]:
    """A verdict for each waiting session. `served_at` is when each user last used a sandbox."""
    lines: dict[str, deque[Waiter]] = defaultdict(deque)
    for waiter in sorted(waiters, key=lambda waiter: (waiter.since, waiter.session_id)):
        lines[waiter.user_id].append(waiter)
    idle = sorted((place for place in places if place.idle), key=lambda p: (p.used_at, p.sandbox_id))
    taken = Counter(place.user_id for place in places)
    in_use = Counter(place.user_id for place in places if not place.idle)
    verdicts: dict[str, Verdict] = {}
    while lines:
        user = min(lines, key=lambda u: (in_use[u], max(lines[u][0].since, served_at.get(u, 0)), u))
        at_own_cap = taken[user] >= caps.per_user
        yielding = None
        if at_own_cap or taken.total() >= caps.total:
            yielding = next((place for place in idle if place.user_id == user or not at_own_cap), None)
            if yielding is None:
                wait = Wait(_reason(caps, at_own_cap))
                verdicts |= {waiter.session_id: wait for waiter in lines.pop(user)}
                continue
            idle.remove(yielding)
            taken[yielding.user_id] -= 1
        verdicts[lines[user].popleft().session_id] = Enter(yielding.sandbox_id if yielding else None)
        taken[user] += 1
        in_use[user] += 1
        if not lines[user]:
            del lines[user]
    return verdicts


def _reason(caps: Caps, at_own_cap: bool) -> str:
    if at_own_cap:
        return (
            f"Waiting for a sandbox: you are at the limit of {caps.per_user} for one user. To free one, "
            "let another of your sessions finish, end its background processes, or delete it."
        )
    return f"Waiting for a sandbox: the service is at its limit of {caps.total}. Users take turns."
