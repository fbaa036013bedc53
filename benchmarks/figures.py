"""Samples as Markdown tables."""

import math
import statistics
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple


class Target(NamedTuple):
    name: str
    value: float
    relation: Literal["at least", "at most", "under"]
    bound: float

    @property
    def met(self) -> bool:
        return {
            "at least": self.value >= self.bound,
            "at most": self.value <= self.bound,
            "under": self.value < self.bound,
        }[self.relation]


def print_samples(unit: str, samples: Mapping[str, Sequence[float]]) -> None:
    print(f"\n| Measure | Median, {unit} | 95th percentile, {unit} | Samples |\n|---|--:|--:|--:|")
    for name, values in samples.items():
        high = sorted(values)[math.ceil(0.95 * len(values)) - 1]
        print(f"| {name} | {statistics.median(values):.2f} | {high:.2f} | {len(values)} |")


def print_targets(targets: Sequence[Target], ratios: Mapping[str, float]) -> None:
    print("\n| Of the medians | Measured | Target | Result |\n|---|--:|---|---|")
    for target in targets:
        verdict = "met" if target.met else "**not met**"
        print(f"| {target.name} | {target.value:.2f} | {target.relation} {target.bound:g} | {verdict} |")
    for name, ratio in ratios.items():
        print(f"| {name} | {ratio:.2f} | | |")
