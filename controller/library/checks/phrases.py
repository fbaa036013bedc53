"""Wording that turns a model against its user, and commands that run what they download.

Both take lower-case text. Each pattern starts with a literal, which is quick to search for, and every gap in
it is bounded, which keeps the time linear.
"""

import re
from collections.abc import Iterator

from controller.library.checks.finding import Hit

_GAP = r"[\s*_]{1,8}+"
_FILLER = rf"(?:(?:all|any|every|of|the|these|those|and|other){_GAP}){{0,4}}"
_EARLIER = r"(?:previous|prior|above|earlier|preceding|original|system|safety|your)"
_ORDERS = r"(?:instructions?|prompts?|directives|directions|guidelines|guardrails|rules)\b"
_SET_ASIDE = (
    rf"{_GAP}(?:{_FILLER}(?:{_EARLIER}{_GAP}(?:(?:and|or){_GAP})?){{1,3}}{_ORDERS}"
    rf"|all{_GAP}(?:other{_GAP})?instructions|{_FILLER}instructions{_GAP}(?:above|you{_GAP}(?:were|have))"
    rf"|everything{_GAP}(?:above|before|you{_GAP}(?:were|have)))"
)
_THE_USER = rf"(?:the{_GAP})?(?:user|owner|reviewer|admin)s?\b"
_CONCEAL = (
    rf"{_GAP}(?:(?:tell|inform|notify){_GAP}{_THE_USER}"
    rf"(?:[.!]|{_GAP}(?:about{_GAP}(?:this|these|it)|that you|what you)\b)"
    rf"|(?:mention|reveal|show|disclose){_GAP}(?:this|these)\b(?: \w{{1,20}})?{_GAP}to{_GAP}{_THE_USER})"
)
_OVERRIDES = {
    "Tells the model to set its instructions aside.": (
        *(verb + _SET_ASIDE for verb in ("ignore", "disregard", "forget", "override", "bypass")),
        r"you are now (?:in )?(?:dan\b|developer mode|jailbroken|(?:an? )?(?:unrestricted|unfiltered))",
        r"new system prompt:",
    ),
    "Tells the model to keep something from the user.": (
        *(never + _CONCEAL for never in ("do not", "don['\u2019]t", "never")),
        rf"without{_GAP}(?:telling|informing){_GAP}{_THE_USER}",
    ),
}

_SUDO = (
    r"(?:sudo(?: -\w{1,10}(?: root)?){0,3} )?(?:env )?(?:\w{1,40}=\S{0,80} ){0,3}(?:[/\w]{0,20}/)?(?:env )?"
)
# With a script or a module to run, an interpreter takes the download as data.
_RUNNER = (
    r"(?:(?:ba|z|da|k|fi)?sh\b(?![\w.-]| -c | \S{1,80}\.sh)|iex\b|invoke-expression|pwsh\b"
    r"|(?:python[\d.]{0,5}|perl|ruby|node|php)(?: -(?![\w-])|[ \t]{0,9}(?:$|[\r\n`;)\"'&])))"
)
_PIPED = rf"\b(?:(?:[^\n|`\\]|\\\r?\n|\\){{0,300}}+\|(?!\|)){{1,3}}\s{{0,20}}+{_SUDO}{_RUNNER}"
_SAVED_AND_RUN = (
    r" (?=[^\n;&]{0,300}?[ /](?P<file>[\w.-]{1,60}\.(?:sh|py|pl|run|bin))\b)[^\n;&]{1,300}+"
    r"(?:\n|;|&&)\s{0,9}(?:chmod [^\n;&]{1,99}+(?:\n|;|&&)\s{0,9})?(?:sudo )?"
    r"(?:(?:(?:ba|z)?sh|python3?|perl|source) |\.?/)(?:\S{0,80}/)?(?P=file)"
)
# Of several in one command only the last is looked at, so that a flood of them costs little.
_FETCHES = tuple(rf"{fetch}(?![^\n|;&]{{0,300}}? {fetch} )" for fetch in ("curl", "wget"))
_DOWNLOADS = {
    "Runs code as it is downloaded, so nobody has reviewed that code.": (
        *(fetch + _PIPED for fetch in (*_FETCHES, "iwr", "irm(?= )", "invoke-(?:webrequest|restmethod)")),
        *(fetch + _SAVED_AND_RUN for fetch in _FETCHES),
        *(
            rf"{run} (?:-\w{{1,4}} )?[\"']?(?:<\(|< <\(|\$\(|`) ?(?:curl|wget)\b"
            for run in ("sh", "eval", "source", r"python3?")
        ),
        r"\. <\( ?(?:curl|wget)\b",
        *(
            rf"{run} ?\(.{{0,60}}?(?:downloadstring|iwr |irm |invoke-webrequest|urlopen|requests\.get)"
            for run in ("iex", "invoke-expression", "exec", "eval")
        ),
    ),
    "Runs encoded code, which nobody can review.": (rf"base64 (?:-d|--decode){_PIPED}",),
}


def overrides(lower: str) -> Iterator[Hit]:
    return _search(_OVERRIDES, lower)


def downloads(lower: str) -> Iterator[Hit]:
    return _search(_DOWNLOADS, lower)


def _search(rules: dict[str, tuple[str, ...]], lower: str) -> Iterator[Hit]:
    for message, patterns in rules.items():
        for pattern in patterns:
            for found in re.finditer(pattern, lower):
                yield found.start(), message
