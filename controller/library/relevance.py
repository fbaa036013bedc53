"""Which skills suit a request, judged by the words of their names and descriptions. It does no I/O."""

import heapq
import math
import re
from bisect import bisect_left, insort
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from functools import lru_cache

STEM = 5
MAX_REQUEST_CHARS = 4000
# Scripts that are written without spaces are matched by pairs of characters.
UNSPACED = re.compile(r"(?=([\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]{2}))")


class WordIndex:
    """Skills by the stems of their words, so that a request reads only those that share one with it."""

    def __init__(self) -> None:
        self.names: list[str] = []
        """In order."""
        self._descriptions: dict[str, str] = {}
        self._weights: dict[str, dict[str, int]] = defaultdict(dict)

    def __contains__(self, name: str) -> bool:
        return name in self._descriptions

    def put(self, name: str, description: str) -> None:
        if self._descriptions.get(name) == description:
            return
        self.discard(name)
        insort(self.names, name)
        self._descriptions[name] = description
        for stem, weight in _weights(name, description).items():
            self._weights[stem][name] = weight

    def discard(self, name: str) -> None:
        if name in self:
            del self.names[bisect_left(self.names, name)]
            for stem in _weights(name, self._descriptions.pop(name)):
                del self._weights[stem][name]

    def weights(self, stem: str, without: Collection[str] = ()) -> dict[str, int]:
        found = self._weights.get(stem, {})
        if hidden := [name for name in without if name in found]:
            found = found.copy()
            for name in hidden:
                del found[name]
        return found


def scores(request: str, team: WordIndex, own: WordIndex) -> dict[str, float]:
    """By name, for the skills that match. Rare words count for more, and one's own hide the team's."""
    total = len(team.names) + sum(name not in team for name in own.names)
    found: dict[str, float] = defaultdict(float)
    for stem in sorted(_stems(request[:MAX_REQUEST_CHARS])):
        theirs, mine = team.weights(stem, without=own.names), own.weights(stem)
        rarity = math.log(1 + total / (len(theirs) + len(mine) or 1))
        for weights in (theirs, mine):
            for name, weight in weights.items():
                found[name] += weight * rarity
    return found


def best_first(scored: dict[str, float], at_first: int = 256) -> Iterator[str]:
    """Equals go by name. Most callers want only the first few, so the rest are sorted on demand."""
    least = min(heapq.nlargest(at_first, scored.values()), default=0)
    yield from _in_order({name: score for name, score in scored.items() if score >= least})
    yield from _in_order({name: score for name, score in scored.items() if score < least})


def _in_order(scored: dict[str, float]) -> list[str]:
    return sorted(sorted(scored), key=scored.__getitem__, reverse=True)


@lru_cache(maxsize=4096)
def _weights(name: str, description: str) -> Counter[str]:
    """A word of the name counts double."""
    return Counter([*_stems(name), *_stems(name), *_stems(description)])


def _stems(text: str) -> set[str]:
    words = re.findall(r"[^\W_]+", text.casefold())
    return {*(word.removesuffix("s")[:STEM] for word in words), *UNSPACED.findall(text)}
