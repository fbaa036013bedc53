"""What the model is sent. Library text passes through the catalog on its way into every request."""

from functools import cache
from importlib.resources import files
from typing import Any

import structlog

from controller.accounts import Actor
from controller.agent.resources import Resources
from controller.errors import Unverified
from controller.library.catalog import Catalog, Skill, Target
from controller.llm import Reply
from controller.sessions import events as e
from controller.sessions.state import Message, SessionState

INDEX_CHARS = 6000
WITHHELD = "[Withheld: this held library content that is revoked, quarantined or unverified. Do not use it.]"
HEADINGS: dict[Target, str] = {"memory": "Your notes", "user": "About the user"}

log = structlog.get_logger()


@cache
def read_prompt(package: str, name: str) -> str:
    return files(package).joinpath("prompts", f"{name}.md").read_text(encoding="utf-8").strip()


class Prompt:
    def __init__(self, resources: Resources, actor: Actor, instructions: str) -> None:
        self._resources = resources
        self._actor = actor
        self._instructions = instructions
        self._withheld: frozenset[str] | None = None
        self._system = instructions
        self._rendered: dict[int, dict[str, Any]] = {}

    def freeze(self) -> e.ContextFrozen:
        """Choose the revisions for a new session's system prompt, which then stays the same byte for byte."""
        try:
            with self._resources.library.reading(self._actor) as catalog:
                skills, memory = catalog.usable_skills(), catalog.memory()
        except Unverified as error:
            log.error("library withheld", cause=str(error))
            skills, memory = [], []
        listed, room = [], INDEX_CHARS
        for skill in skills:
            if (room := room - len(_index_line(skill))) >= 0:
                listed.append(skill.digest)
        return e.ContextFrozen(
            skills=tuple(listed),
            unlisted_skills=len(skills) - len(listed),
            memory=tuple(entry.digest for entry in memory if entry.target in self._resources.gate.limits),
        )

    def messages(self, state: SessionState) -> list[dict[str, Any]]:
        self._consult_catalog(state)
        messages = [{"role": "system", "content": self._system}]
        for message in state.conversation:
            if message.seq not in self._rendered:
                self._rendered[message.seq] = _render(message, self._withheld or frozenset())
            rendered = self._rendered[message.seq]
            # A notice rides on the message before it, so that it is not taken for a new request.
            if isinstance(message.event, e.Notice) and messages[-1]["role"] in ("tool", "user"):
                messages[-1] = messages[-1] | {"content": f"{messages[-1]['content']}\n{rendered['content']}"}
            else:
                messages.append(rendered)
        return messages

    def _consult_catalog(self, state: SessionState) -> None:
        if not (state.shown and state.context):
            return
        try:
            with self._resources.library.reading(self._actor) as catalog:
                if (withheld := catalog.withheld(state.shown)) != self._withheld:
                    self._system = "\n\n".join([self._instructions, *_sections(catalog, state.context)])
        except Unverified as error:
            log.error("library withheld", cause=str(error))
            withheld, self._system = frozenset(state.shown), self._instructions
        if withheld != self._withheld:
            self._withheld, self._rendered = withheld, {}


def _sections(catalog: Catalog, context: e.ContextFrozen) -> list[str]:
    index = [_index_line(skill) for skill in catalog.skills(context.skills)]
    if context.unlisted_skills:
        index.append(f"Find the other {context.unlisted_skills} with skills_list.")
    memory = catalog.memory(context.memory)
    sections = {"Skills (load one with skill_view)": index} | {
        heading: [f"- {entry.content}" for entry in memory if entry.target == target]
        for target, heading in HEADINGS.items()
    }
    return ["\n".join([f"## {heading}", *lines]) for heading, lines in sections.items() if lines]


def _index_line(skill: Skill) -> str:
    return f"- {skill.name}: {skill.description}"


def _render(message: Message, withheld: frozenset[str]) -> dict[str, Any]:
    match event := message.event:
        case e.UserMessage():
            return {"role": "user", "content": event.text}
        case e.Notice():
            return {"role": "user", "content": f"[{event.text}]"}
        case e.AssistantMessage():
            return Reply(text=event.text, calls=event.calls, extra=event.extra).as_message()
        case e.ToolResult():
            assert message.answers
            text = WITHHELD if withheld.intersection(event.shows) else event.text
            return {"role": "tool", "tool_call_id": message.answers.id, "content": text}
