"""Everything that can happen in a session. These are stored, so fields may be added but never changed."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter

from controller.llm import ToolCall, Usage
from controller.settings.oversight import Budget


class Frozen(BaseModel):
    model_config = ConfigDict(frozen=True)


class Span(Frozen, extra="forbid", frozen=True):
    """A run of a session's events, pinned by the hash of its last."""

    session: str
    first: int
    last: int
    hash: str


class Observed(Frozen, extra="forbid", frozen=True):
    """What the controller itself saw of the run that taught a lesson. It is signed into the ledger."""

    events: Span
    review: Span | None = None
    """The background review that drew the lesson from those events, if the agent did not."""
    models: tuple[str, ...]
    images: tuple[str, ...]
    yolo: bool
    context: tuple[str, ...]
    """Digests of the revisions that were loaded or written, and of the memory that was in the prompt."""
    outside: tuple[str, ...]
    """Outside content that the session took in, as `kind:seq` of the event that records it."""
    untrusted: bool = False
    """Whether any of that came from a source that no admin has marked as trusted."""


class Influence(Frozen):
    """The part of `Observed` that goes wherever a session's words or files do."""

    outside: tuple[str, ...] = ()
    context: tuple[str, ...] = ()
    untrusted: bool = False

    def joined(self, other: "Influence | Observed") -> "Influence":
        return Influence(
            outside=tuple(dict.fromkeys(self.outside + other.outside)),
            context=tuple(sorted({*self.context, *other.context})),
            untrusted=self.untrusted or other.untrusted,
        )


class ContextFrozen(Frozen):
    """The revisions in the system prompt. Their text is fetched through the catalog at each use."""

    type: Literal["context_frozen"] = "context_frozen"
    skills: tuple[str, ...]
    unlisted_skills: int
    memory: tuple[str, ...]


class WorkspaceNotes(Frozen):
    """A workspace's AGENTS.md, which is untrusted."""

    type: Literal["workspace_notes"] = "workspace_notes"
    path: str
    text: str
    truncated: bool


class Compacted(Frozen):
    """Narrows what the model is shown, up to the messages with these numbers."""

    type: Literal["compacted"] = "compacted"
    summarised_through: int
    summary: str
    cleared_through: int


class ContextReset(Frozen):
    """The model is shown nothing from before this turn."""

    type: Literal["context_reset"] = "context_reset"
    reason: str


class ModelChosen(Frozen):
    type: Literal["model_chosen"] = "model_chosen"
    model: str


class Unattended(Frozen):
    """Nobody is there to approve anything in the turn that follows."""

    type: Literal["unattended"] = "unattended"
    schedule: str


class SkillRequested(Frozen):
    type: Literal["skill_requested"] = "skill_requested"
    name: str


class SkillLoaded(Frozen):
    type: Literal["skill_loaded"] = "skill_loaded"
    name: str
    digest: str | None
    """None if it could not be loaded. Then the text says why."""
    text: str


class UserMessage(Frozen):
    type: Literal["user_message"] = "user_message"
    id: str
    text: str
    budget: Budget | None = None
    """For this turn, on top of the admin's."""


class Notice(Frozen):
    """Something that the controller tells both the model and the user."""

    type: Literal["notice"] = "notice"
    text: str


class ModelCall(Frozen):
    type: Literal["model_call"] = "model_call"
    model: str
    finish_reason: str
    usage: Usage
    cost: float
    milliseconds: int
    purpose: Literal["step", "summary", "abandoned"] = "step"
    """The usage of a call that an interrupt cut short is an estimate."""
    request_bytes: int = 0


class AssistantMessage(Frozen):
    type: Literal["assistant_message"] = "assistant_message"
    text: str
    calls: tuple[ToolCall, ...] = ()
    extra: dict[str, Any] = Field(default_factory=dict)
    cut_off: bool = False
    stopping: str = ""
    """Why this ends the turn short of finishing, if it does."""


class ApprovalRequested(Frozen):
    type: Literal["approval_requested"] = "approval_requested"
    call: str
    command: str
    risk: str
    kinds: tuple[str, ...] = ()
    """The kinds of risk that a lasting approval would cover."""


class ApprovalDecided(Frozen):
    type: Literal["approval_decided"] = "approval_decided"
    call: str
    approved: bool
    lasts: Literal["once", "session", "always"] = "once"
    reason: str = ""


class SandboxAttached(Frozen):
    """Commands from here on go to this incarnation of the executor."""

    type: Literal["sandbox_attached"] = "sandbox_attached"
    boot_id: str
    image: str


class SandboxQueued(Frozen):
    type: Literal["sandbox_queued"] = "sandbox_queued"
    reason: str


class SessionExpiring(Frozen):
    """Retention will delete the session unless it is used before then."""

    type: Literal["session_expiring"] = "session_expiring"
    expires_at: int


class ToolStarted(Frozen):
    type: Literal["tool_started"] = "tool_started"
    call: str
    name: str
    arguments: str


class ToolResult(Frozen):
    type: Literal["tool_result"] = "tool_result"
    call: str
    name: str
    text: str
    failed: bool = False
    shows: tuple[str, ...] = ()
    """Digests of the revisions whose text this holds, so that a recall can withhold it."""
    loaded: str | None = None
    """The digest of the skill that this loaded."""
    wrote: str | None = None
    """The digest of the revision that this wrote."""
    waiting: bool = False
    """It found a process still running, so asking again is no loop."""


class ExecRequested(Frozen):
    """The owner's own command. The model is shown neither it nor its result."""

    type: Literal["exec_requested"] = "exec_requested"
    id: str
    command: str
    timeout: float


class ExecStarted(Frozen):
    type: Literal["exec_started"] = "exec_started"
    id: str


class ExecResult(Frozen):
    type: Literal["exec_result"] = "exec_result"
    id: str
    exit_code: int | None = None
    stdout: str = ""
    stderr: str = ""
    timed_out: bool = False
    interrupted: bool = False
    truncated: bool = False
    cause: str | None = None
    error: str | None = None
    """Why there is no exit code."""


class FileUploaded(Frozen):
    type: Literal["file_uploaded"] = "file_uploaded"
    path: str


class RepositoryChosen(Frozen):
    """The workspace starts as a clone. The command that makes it follows."""

    type: Literal["repository_chosen"] = "repository_chosen"
    url: str
    ref: str | None


class Forked(Influence):
    """The workspace starts as a copy of another session's, with all that had influenced that session."""

    type: Literal["forked"] = "forked"
    session: str


class Inherited(Influence):
    """The model is given words that other sessions wrote, with all that had influenced those."""

    type: Literal["inherited"] = "inherited"
    through: Literal["schedule", "search"]


class Imported(Frozen):
    """The first event of a session that took place elsewhere. Its messages are only its owner's word."""

    type: Literal["imported"] = "imported"
    source_id: str
    messages: int


class CheckpointTaken(Frozen):
    type: Literal["checkpoint_taken"] = "checkpoint_taken"
    id: str
    before: Literal["turn", "rollback"]
    manifest: str
    """The digest that covers every entry and byte. Empty for a new workspace."""
    files: int
    size: int
    drops: tuple[str, ...] = ()
    """The earlier checkpoints that retention gave up for it."""


class CheckpointFailed(Frozen):
    type: Literal["checkpoint_failed"] = "checkpoint_failed"
    reason: str


class RollbackRequested(Frozen):
    type: Literal["rollback_requested"] = "rollback_requested"
    id: str
    checkpoint: str
    force: bool = False


class RolledBack(Frozen):
    type: Literal["rolled_back"] = "rolled_back"
    id: str
    checkpoint: str
    undo: str | None = None
    """The checkpoint that was taken first. Rolling back to it reverses this."""
    error: str | None = None
    """Why the workspace was not restored, if it was not."""


class EgressDecided(Frozen):
    type: Literal["egress_decided"] = "egress_decided"
    host: str
    port: int
    allowed: bool
    reason: str
    """The rule that allowed it, or why it was refused and what to do."""
    trusted: bool = False
    """Whether an admin counts this host's content as fit to learn from unasked."""
    secret: str | None = None
    """The name of the secret that was added to the request."""


class HostGranted(Frozen):
    type: Literal["host_granted"] = "host_granted"
    host: str
    port: int


class YoloChanged(Frozen):
    type: Literal["yolo_changed"] = "yolo_changed"
    yolo: bool


class Interrupted(Frozen):
    type: Literal["interrupted"] = "interrupted"
    by_admin: bool = False


class TurnEnded(Frozen):
    type: Literal["turn_ended"] = "turn_ended"
    outcome: Literal["finished", "interrupted", "stopped", "failed"]
    reason: str = ""


class ReviewRequested(Frozen):
    type: Literal["review_requested"] = "review_requested"


class ReviewStarted(Frozen):
    type: Literal["review_started"] = "review_started"
    review: str
    through: int


class ReviewBriefed(Frozen):
    """The first event of a review: what it is reviewing."""

    type: Literal["review_briefed"] = "review_briefed"
    observed: Observed
    worked: tuple[int, ...]
    """The tool results that succeeded."""
    said: tuple[int, ...]
    """The user's messages."""


class ReviewFinished(Frozen):
    type: Literal["review_finished"] = "review_finished"
    review: str
    outcome: str
    learned: tuple[str, ...]


Event = Annotated[
    ContextFrozen
    | WorkspaceNotes
    | Compacted
    | ContextReset
    | ModelChosen
    | Unattended
    | SkillRequested
    | SkillLoaded
    | UserMessage
    | Notice
    | ModelCall
    | AssistantMessage
    | ApprovalRequested
    | ApprovalDecided
    | SandboxAttached
    | SandboxQueued
    | SessionExpiring
    | ToolStarted
    | ToolResult
    | ExecRequested
    | ExecStarted
    | ExecResult
    | FileUploaded
    | RepositoryChosen
    | Forked
    | Imported
    | Inherited
    | CheckpointTaken
    | CheckpointFailed
    | RollbackRequested
    | RolledBack
    | EgressDecided
    | HostGranted
    | YoloChanged
    | Interrupted
    | TurnEnded
    | ReviewRequested
    | ReviewStarted
    | ReviewBriefed
    | ReviewFinished,
    Field(discriminator="type"),
]
EVENT: TypeAdapter[Event] = TypeAdapter(Event)
