"""Cutting text to size."""


def shorten(text: str, limit: int) -> str:
    """Keep both ends, which is where a log says what it is and how it went."""
    if len(text) <= limit:
        return text
    half = limit // 2
    return f"{text[:half]}\n[{len(text) - 2 * half} characters left out]\n{text[len(text) - half :]}"
