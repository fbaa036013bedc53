"""Cutting text to size, and showing how it changed."""

import difflib
from collections.abc import Iterator

CONTEXT = 3
# Matching lines takes quadratic time at worst, so a longer stretch is shown as wholly replaced.
MAX_MATCHED_LINES = 2000


def shorten(text: str, limit: int) -> str:
    """Keep both ends, which is where a log says what it is and how it went."""
    if len(text) <= limit:
        return text
    half = limit // 2
    return f"{text[:half]}\n[{len(text) - 2 * half} characters left out]\n{text[len(text) - half :]}"


def diff_text(before: str, after: str) -> str:
    """The hunks of a unified diff."""
    a, b = _lines(before), _lines(after)
    skip = max(_common(a, b) - CONTEXT, 0)
    a, b = a[skip:], b[skip:]
    drop = max(_common(a[CONTEXT:][::-1], b[CONTEXT:][::-1]) - CONTEXT, 0)
    return "".join(_hunks(a[: len(a) - drop], b[: len(b) - drop], skip))


def _hunks(a: list[str], b: list[str], skipped: int) -> Iterator[str]:
    if max(len(a), len(b)) > MAX_MATCHED_LINES:
        yield f"@@ -{_range(skipped, len(a))} +{_range(skipped, len(b))} @@\n"
        yield from [f"-{line}" for line in a] + [f"+{line}" for line in b]
        return
    for group in difflib.SequenceMatcher(None, a, b).get_grouped_opcodes(CONTEXT):
        (_, a_start, _, b_start, _), (_, _, a_end, _, b_end) = group[0], group[-1]
        old, new = _range(skipped + a_start, a_end - a_start), _range(skipped + b_start, b_end - b_start)
        yield f"@@ -{old} +{new} @@\n"
        for tag, i, j, k, m in group:
            yield from ((" " if tag == "equal" else "-") + line for line in a[i:j])
            yield from ("+" + line for line in b[k:m] if tag != "equal")


def _range(start: int, length: int) -> str:
    return f"{start + bool(length)},{length}"


def _common(a: list[str], b: list[str]) -> int:
    return next((at for at, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))


def _lines(text: str) -> list[str]:
    *whole, rest = text.split("\n")
    return [f"{line}\n" for line in whole] + [f"{rest}\n\\ No newline at end of file\n"] * bool(rest)
