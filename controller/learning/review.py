"""A review is a session of its own: it is as durable as any other, and its transcript is stored."""

from sqlalchemy import Connection

from controller.agent.loop import Role
from controller.agent.prompt import read_prompt
from controller.agent.tools import Toolbox
from controller.bus import Jobs
from controller.ids import new_id
from controller.sessions import events as e
from controller.sessions.inbox import post
from controller.sessions.lease import Lease
from controller.sessions.store import add_session
from controller.sessions.transcript import transcribe
from controller.settings import Settings
from controller.text import shorten

MAX_STEPS = 12
MAX_TRAJECTORY_CHARS = 100_000


class Reviews:
    def __init__(self, settings: Settings, jobs: Jobs, toolbox: Toolbox) -> None:
        self._interval = settings.skills.creation_nudge_interval
        # At worst two characters make a token, which leaves half of the window for the reviewer's work.
        reviewer = settings.models.get(settings.agent.cheap_model or "", settings.model)
        self._max_chars = min(MAX_TRAJECTORY_CHARS, reviewer.context_length)
        self._jobs = jobs
        self.role = Role(read_prompt("controller.learning", "reviewer"), toolbox, MAX_STEPS, self._report)

    def end_turn(self, lease: Lease, ended: e.TurnEnded) -> None:
        """End a user's turn, and in the same transaction start a review if one is due."""
        state = lease.state
        if (
            not 0 < self._interval <= state.unreviewed_calls
            or ended.outcome == "failed"
            or state.stopped_by_admin
        ):
            return lease.append(ended)
        review = new_id()
        unreviewed = (message for message in state.conversation if message.seq > state.reviewed_through)
        briefing = (
            e.ReviewBriefed(observed=state.observed(first=state.reviewed_through + 1)),
            e.UserMessage(id=new_id(), text=shorten("\n\n".join(transcribe(unreviewed)), self._max_chars)),
        )

        def start(connection: Connection) -> None:
            add_session(connection, review, lease.user_id, title="Review", parent_id=lease.session_id)
            post(connection, review, *briefing)

        lease.append(e.ReviewStarted(review=review, through=state.seq), ended, also=start)
        return self._jobs.wake(review, "background")

    def _report(self, lease: Lease, ended: e.TurnEnded) -> None:
        parent = lease.parent_id
        assert parent
        results = (m.event for m in lease.state.conversation if isinstance(m.event, e.ToolResult))
        learned = tuple(result.text for result in results if result.wrote)
        finished = e.ReviewFinished(review=lease.session_id, outcome=ended.outcome, learned=learned)
        lease.append(ended, also=lambda connection: post(connection, parent, finished))
        self._jobs.wake(parent, "interactive")
