"""A stretch of a session, as text for the reviewer to read."""

from collections.abc import Iterable, Iterator

from controller.sessions import events as e
from controller.sessions.state import Message
from controller.text import shorten

MAX_ITEM_CHARS = 3000


def render_trajectory(messages: Iterable[Message], max_chars: int) -> str:
    lines = (f"[{m.seq}] {shorten(line, MAX_ITEM_CHARS)}" for m in messages for line in _lines(m))
    return shorten("\n\n".join(lines), max_chars)


def _lines(message: Message) -> Iterator[str]:
    match event := message.event:
        case e.UserMessage():
            yield f"User: {event.text}"
        case e.Notice():
            yield f"Notice: {event.text}"
        case e.AssistantMessage():
            if event.text:
                yield f"Agent: {event.text}"
            yield from (f"Call: {call.name} {call.arguments}" for call in event.calls)
        case e.ToolResult():
            # A copy of library text would be out of a recall's reach.
            yield f"Result: {'[library content, which you can view]' if event.shows else event.text}"
