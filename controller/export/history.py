"""A conversation as it may leave the service. It does no I/O."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from controller.llm import Reply, ToolCall
from controller.redaction import Redactor
from controller.sessions import events as e
from controller.sessions.conversation import Message

WITHHELD = "[Withheld: library content that is revoked, quarantined or unverified.]"


@dataclass(frozen=True)
class Call:
    id: str
    name: str
    arguments: dict[str, Any]


@dataclass(frozen=True)
class Item:
    role: Literal["user", "notice", "assistant", "tool"]
    text: str
    calls: tuple[Call, ...] = ()
    answers: Call | None = None


def digests(conversation: Sequence[Message]) -> set[str]:
    """The revisions whose text it holds."""
    return {digest for message in conversation for digest in (*_shown(message), *_written(message))}


def history(conversation: Sequence[Message], withheld: frozenset[str], redactor: Redactor) -> Iterator[Item]:
    waiting: list[Call] = []
    for at, message in enumerate(conversation):
        event = message.event
        text = WITHHELD if withheld.intersection(_shown(message)) else redactor.text(event.text)
        match event:
            case e.UserMessage():
                yield Item("user", text)
            case e.AssistantMessage():
                # Results follow at once and in order. A call that wrote a revision holds its text.
                results = conversation[at + 1 : at + 1 + len(event.calls)]
                recalled = [n for n, result in enumerate(results) if withheld.intersection(_written(result))]
                waiting = [
                    _call(f"call_{message.seq}_{n}", call, n in recalled, redactor)
                    for n, call in enumerate(event.calls)
                ]
                yield Item("assistant", text, tuple(waiting))
            case e.ToolResult():
                yield Item("tool", text, answers=waiting.pop(0))
            case _:
                yield Item("notice", text)


def finished(items: Sequence[Item]) -> Sequence[Item]:
    """Up to the last reply that called no tool, so that every call has its result."""
    ends = [n + 1 for n, item in enumerate(items) if item.role == "assistant" and not item.calls]
    return items[: max(ends, default=0)]


def _call(key: str, call: ToolCall, recalled: bool, redactor: Redactor) -> Call:
    """As it went back to the provider, but with an id that is unique in the session."""
    function = Reply(calls=(call,)).as_message()["tool_calls"][0]["function"]
    arguments = {"content": WITHHELD} if recalled else redactor.data(json.loads(function["arguments"]))
    return Call(key, function["name"], arguments)


def _shown(message: Message) -> tuple[str, ...]:
    match message.event:
        case e.ToolResult(shows=shows):
            return shows
        case e.SkillLoaded(digest=str(digest)):
            return (digest,)
    return ()


def _written(message: Message) -> tuple[str, ...]:
    return (message.event.wrote,) if isinstance(message.event, e.ToolResult) and message.event.wrote else ()
