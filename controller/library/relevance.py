"""Which skills suit a request, judged by the words of their names and descriptions."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

from controller.library.catalog import Skill

STEM = 5
MAX_REQUEST_CHARS = 4000
# Scripts that are written without spaces are matched by pairs of characters.
UNSPACED = re.compile(r"(?=([\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]{2}))")


def by_relevance(skills: Sequence[Skill], request: str, *, matching: bool = False) -> list[Skill]:
    """Best first, and otherwise in the order given. Rare words count for more, and names double."""
    asked = _stems(request[:MAX_REQUEST_CHARS])
    hits = [(asked & _stems(skill.name), asked & _stems(skill.description)) for skill in skills]
    spread = Counter(stem for named, described in hits for stem in named | described)
    scores = [
        sum(math.log(1 + len(skills) / spread[stem]) for stem in (*named, *named, *described))
        for named, described in hits
    ]
    ranked = sorted(zip(scores, skills, strict=True), key=lambda pair: -pair[0])
    return [skill for score, skill in ranked if score or not matching]


@lru_cache(maxsize=32_768)
def _stems(text: str) -> frozenset[str]:
    words = re.findall(r"[^\W_]+", text.casefold())
    return frozenset([*(word.removesuffix("s")[:STEM] for word in words), *UNSPACED.findall(text)])
