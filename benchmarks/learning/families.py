"""Generated tasks. A family's quirk comes from the seed, and shows in the workspace but never in the prompt.

The plain reading of a prompt always gives a wrong answer.
"""

from collections.abc import Callable
from dataclasses import dataclass
from random import Random

ANSWER = "answer.txt"


@dataclass(frozen=True)
class Task:
    question: str
    files: dict[str, str]
    answer: int

    @property
    def prompt(self) -> str:
        return f"{self.question} The files are in /workspace. Write only the number to /workspace/{ANSWER}."

    def passes(self, written: str) -> bool:
        return written.strip() == str(self.answer)


def sales(quirk: Random, data: Random) -> Task:
    """One of the till's codes marks a refund, though its amount is positive."""
    codes = [f"K{number}" for number in quirk.sample(range(10, 100), 4)]
    meanings = ("money paid back to the customer, stored unsigned", "cash", "card", "bank transfer")
    rows = [(code, data.randint(100, 9000)) for code in codes + data.choices(codes, k=60)]
    data.shuffle(rows)
    files = {
        "sales.csv": "code,cents\n" + "".join(f"{code},{cents}\n" for code, cents in rows),
        "vendor/till/codes.txt": "".join(sorted(f"{c}: {m}\n" for c, m in zip(codes, meanings, strict=True))),
    }
    total = sum(-cents if code == codes[0] else cents for code, cents in rows)
    return Task("What are the net takings in the till's sales.csv, in cents?", files, total)


def clock(quirk: Random, data: Random) -> Task:
    """The gateway's clock is hours ahead, though its log says UTC."""
    ahead, asked = quirk.randint(2, 7), data.randint(0, 16)
    errors = data.sample(range(1, 40), 24)  # no two hours alike
    lines = [
        f"{hour:02}:{minute:02}Z ERROR upstream\n" for hour in range(24) for minute in range(errors[hour])
    ]
    lines += [f"{hour:02}:{data.randrange(60):02}Z INFO alive\n" for hour in range(24)]
    files = {
        "gateway.log": "".join(sorted(lines)),
        "var/lib/ntp/status": f"unsynchronised: the gateway's clock is {ahead} hours ahead of UTC\n",
    }
    question = f"By gateway.log, how many errors happened in the hour from {asked:02}:00 UTC?"
    return Task(question, files, errors[asked + ahead])


def stock(quirk: Random, data: Random) -> Task:
    """The warehouse's tool answers from a stale cache, unless it is given a flag."""
    flag, item = f"--{''.join(quirk.choices('bcdfghjklmnpqrstvwz', k=5))}", data.randint(100, 999)
    cached, moves = data.randint(500, 900), [data.randint(1, 20) for _ in range(12)]
    tool = f"""\
import json, pathlib, sys
if "--help" in sys.argv:
    sys.exit(print("usage: stock.py ITEM [{flag}]\\n  {flag}  count what has left since the cache was made"))
entry = json.loads(pathlib.Path(__file__).with_name(".cache").read_text())[sys.argv[1]]
print(entry[0] - sum(entry[1:]) * ("{flag}" in sys.argv))
"""
    files = {"tools/stock.py": tool, "tools/.cache": f'{{"{item}": {[cached, *moves]}}}\n'}
    question = f"How many of item {item} are in stock now? Our tool is `python3 tools/stock.py ITEM`."
    return Task(question, files, cached - sum(moves))


def customers(quirk: Random, data: Random) -> Task:
    """One ordinary-looking domain belongs to the team's own test accounts."""
    domains = [f"{''.join(quirk.choices('abdeilmnorstu', k=7))}.example" for _ in range(5)]
    drawn = domains + data.choices(domains, k=data.randint(40, 200))
    data.shuffle(drawn)
    files = {
        "accounts.csv": "email\n" + "".join(f"user{n}@{domain}\n" for n, domain in enumerate(drawn)),
        "qa/fixtures/signup.cfg": f"# QA signs up its fake accounts in production\ndomain = {domains[0]}\n",
    }
    return Task(
        "How many customers do we have, by accounts.csv?", files, len(drawn) - drawn.count(domains[0])
    )


FAMILIES: dict[str, Callable[[Random, Random], Task]] = {
    family.__name__: family for family in (sales, clock, stock, customers)
}


def generate(family: str, seed: int, number: int) -> Task:
    return FAMILIES[family](Random(f"{family} {seed}"), Random(f"{family} {seed} {number}"))
