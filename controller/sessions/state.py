"""The fold: what a session's events add up to. It does no I/O."""

from dataclasses import dataclass, field
from typing import Literal

from controller.llm import ToolCall
from controller.sessions import events as e
from controller.sessions.chain import Entry

Status = Literal["idle", "running", "waiting", "paused"]


@dataclass
class OpenCall:
    """A tool call that has no result yet."""

    key: str
    """Unique in the session, which a provider's own ids are not."""
    call: ToolCall
    cut_off: bool
    asked: bool = False
    decision: e.ApprovalDecided | None = None
    started: bool = False
    boot_id: str | None = None


@dataclass
class OpenExec:
    request: e.ExecRequested
    started: bool = False
    boot_id: str | None = None


@dataclass(frozen=True)
class Message:
    """One item of the conversation that the model is shown."""

    seq: int
    event: e.UserMessage | e.Notice | e.AssistantMessage | e.ToolResult
    answers: ToolCall | None = None


@dataclass
class SessionState:
    session_id: str
    seq: int = 0
    head: str = ""
    context: e.ContextFrozen | None = None
    conversation: list[Message] = field(default_factory=list)
    calls: list[OpenCall] = field(default_factory=list)
    execs: list[OpenExec] = field(default_factory=list)
    boot_id: str | None = None
    yolo: bool = False
    in_turn: bool = False
    unanswered: bool = False
    interrupted: bool = False
    model_calls: int = 0
    """Since the user last spoke."""
    unreviewed_calls: int = 0
    reviewed_through: int = 0
    loaded: set[str] = field(default_factory=set)
    shown: set[str] = field(default_factory=set)
    """Every revision that has text in the prompt or the conversation."""
    # A provider accepts nothing between a call and its result, so other messages wait here.
    _deferred: list[Message] = field(default_factory=list)
    _briefing: e.Observed | None = None
    _models: set[str] = field(default_factory=set)
    _images: set[str] = field(default_factory=set)
    _outside: list[str] = field(default_factory=list)
    _ever_yolo: bool = False

    @property
    def waiting(self) -> bool:
        first = self.calls[0] if self.calls else None
        return bool(first and first.asked and not (first.decision or first.started or self.yolo))

    @property
    def status(self) -> Status:
        if not self.in_turn:
            return "idle"
        return "waiting" if self.waiting and not self.interrupted else "running"

    def observed(self, first: int = 1) -> e.Observed:
        span = e.Span(session=self.session_id, first=first, last=self.seq, hash=self.head)
        memory = self.context.memory if self.context else ()
        briefing = self._briefing
        return e.Observed(
            events=briefing.events if briefing else span,
            review=span if briefing else None,
            models=tuple(sorted(self._models)),
            images=tuple(sorted(self._images)),
            yolo=self._ever_yolo,
            context=tuple(sorted({*self.loaded, *memory, *(briefing.context if briefing else ())})),
            outside=tuple(self._outside),
        )

    def apply(self, entry: Entry) -> None:
        self.seq, self.head = entry.seq, entry.hash
        if entry.event:
            self._follow_turn(entry.seq, entry.event)
            self._follow_execs(entry.event)
            self._observe(entry.seq, entry.event)
            # An interrupt lasts until all that it was aimed at has ended.
            self.interrupted &= self.in_turn or bool(self.execs)

    def _follow_turn(self, seq: int, event: e.Event) -> None:
        match event:
            case e.ContextFrozen():
                self.context = event
                self.shown.update(event.skills, event.memory)
            case e.UserMessage():
                if self.waiting:
                    reason = "The user sent a message instead."
                    first = self.calls[0]
                    first.decision = e.ApprovalDecided(call=first.key, approved=False, reason=reason)
                self._say(Message(seq, event))
                self.in_turn = self.unanswered = True
                self.model_calls = 0
            case e.Notice():
                self._say(Message(seq, event))
            case e.AssistantMessage():
                self.conversation.append(Message(seq, event))
                self.calls = [OpenCall(f"{seq}-{n}", c, event.cut_off) for n, c in enumerate(event.calls)]
                self.unanswered = bool(event.calls)
                self.model_calls += 1
            case e.ApprovalRequested():
                self.calls[0].asked = True
            case e.ApprovalDecided() if self.waiting and self.calls[0].key == event.call:
                self.calls[0].decision = event
            case e.SandboxAttached():
                self.boot_id = event.boot_id
            case e.ToolStarted():
                self.calls[0].started, self.calls[0].boot_id = True, self.boot_id
            case e.ToolResult():
                self.conversation.append(Message(seq, event, self.calls.pop(0).call))
                self.shown.update(event.shows)
                if not self.calls:
                    self.conversation += self._deferred
                    self._deferred = []
            case e.YoloChanged():
                self.yolo = event.yolo
            case e.Interrupted():
                self.interrupted = True
            case e.TurnEnded():
                self.in_turn = self.unanswered = False

    def _say(self, message: Message) -> None:
        (self._deferred if self.calls else self.conversation).append(message)

    def _follow_execs(self, event: e.Event) -> None:
        match event:
            case e.ExecRequested():
                self.execs.append(OpenExec(event))
            case e.ExecStarted():
                self.execs[0].started, self.execs[0].boot_id = True, self.boot_id
            case e.ExecResult():
                self.execs.pop(0)

    def _observe(self, seq: int, event: e.Event) -> None:
        match event:
            case e.ModelCall():
                self._models.add(event.model)
            case e.SandboxAttached():
                self._images.add(event.image)
            case e.FileUploaded():
                self._outside.append(f"upload:{seq}")
            case e.YoloChanged():
                self._ever_yolo |= event.yolo
            case e.ToolResult():
                self.unreviewed_calls += 1
                if event.loaded:
                    self.loaded.add(event.loaded)
            case e.ReviewStarted():
                self.unreviewed_calls, self.reviewed_through = 0, event.through
            case e.ReviewBriefed(observed=observed):
                self._briefing = observed
                self._models.update(observed.models)
                self._images.update(observed.images)
                self._outside += observed.outside
                self._ever_yolo = observed.yolo
