"""Notices a model that goes round in circles."""

import json
from collections.abc import Sequence

from controller.llm import ToolCall

MAX_CYCLE = 3
LOOKED_AT = 100


def count_repeats(calls: Sequence[ToolCall]) -> int:
    """How many times in a row the last call, or short cycle of calls, has been made."""
    made = [_signature(call) for call in reversed(calls[-LOOKED_AT:])]
    return max(_rounds(made, length) for length in range(1, MAX_CYCLE + 1))


def _rounds(made: list[str], length: int) -> int:
    alike = next((at for at in range(length, len(made)) if made[at] != made[at - length]), len(made))
    return alike // length


def _signature(call: ToolCall) -> str:
    try:
        return call.name + json.dumps(json.loads(call.arguments), sort_keys=True)
    except (ValueError, RecursionError):
        return call.name + call.arguments
