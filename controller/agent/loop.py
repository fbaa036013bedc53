"""The agent loop. Each step is chosen from the log alone, so any worker can take over at any point."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from controller.agent.calls import Calls
from controller.agent.prompt import Prompt
from controller.agent.resources import NO_MODEL, Resources
from controller.agent.tools import Toolbox
from controller.clock import now
from controller.llm import Interrupted, ModelError
from controller.sessions import events as e
from controller.sessions.lease import Lease

SUM_UP = "[You have used all the steps for this request. Call no more tools. Sum up where the work stands.]"

Step = Callable[[], None]


@dataclass(frozen=True)
class Role:
    """What differs between a user's agent and a background reviewer."""

    instructions: str
    toolbox: Toolbox
    max_steps: int
    end_turn: Callable[[Lease, e.TurnEnded], None]


class Loop:
    def __init__(self, resources: Resources, role: Role, lease: Lease) -> None:
        actor = resources.accounts.actor(lease.user_id)
        self._resources = resources
        self._role = role
        self._lease = lease
        self._prompt = Prompt(resources, actor, role.instructions)
        self._calls = Calls(resources, actor, lease, role.toolbox)

    def run(self, seconds: float) -> bool:
        """Take steps until there is none to take or the time is up. Returns whether work remains."""
        deadline = time.monotonic() + seconds
        while True:
            self._lease.take_mail()
            if (step := self._next_step()) is None:
                return False
            step()
            if time.monotonic() > deadline:
                return True

    def fail(self, reason: str) -> None:
        """Close all that is open, so that the conversation stays valid and the next message can start."""
        state = self._lease.state
        results: list[e.Event] = [
            e.ExecResult(id=command.request.id, error=reason) for command in state.execs
        ]
        results += [e.ToolResult(call=c.key, name=c.call.name, text=reason, failed=True) for c in state.calls]
        if results:
            self._lease.append(*results)
        if state.in_turn:
            self._end(e.TurnEnded(outcome="failed", reason=reason))

    def _next_step(self) -> Step | None:
        state = self._lease.state
        if state.execs and not (state.calls and state.calls[0].started):
            return partial(self._calls.run_exec, state.execs[0])
        if state.status != "running":
            return None
        if state.calls:
            return partial(self._calls.run_call, state.calls[0])
        if state.interrupted:
            return partial(self._end, e.TurnEnded(outcome="interrupted"))
        if state.unanswered:
            return self._ask_model
        if state.model_calls > self._role.max_steps:
            reason = f"It reached the limit of {self._role.max_steps} steps for one request."
            return partial(self._end, e.TurnEnded(outcome="stopped", reason=reason))
        return partial(self._end, e.TurnEnded(outcome="finished"))

    def _ask_model(self) -> None:
        lease, model = self._lease, self._resources.model
        if model is None:
            return self.fail(NO_MODEL)
        if self._role.toolbox.sandboxed and not lease.state.model_calls:
            self._resources.fleet.prepare(lease.session_id)
        if lease.state.context is None:
            lease.append(self._prompt.freeze())
        last = lease.state.model_calls >= self._role.max_steps
        messages = self._prompt.messages(lease.state) + [{"role": "user", "content": SUM_UP}] * last
        began = now()
        try:
            reply = model.complete(
                messages,
                self._role.toolbox.schemas,
                on_text=lambda text: lease.tell(type="text", text=text),
                on_retry=lambda reason: lease.tell(type="retry", text=reason),
                stop=lease.stop,
            )
        except Interrupted:
            return None  # the interrupt is in the inbox
        except ModelError as error:
            return self.fail(str(error))
        calls = () if last else reply.calls
        return lease.append(
            e.ModelCall(
                model=model.name,
                finish_reason=reply.finish_reason,
                usage=reply.usage,
                milliseconds=now() - began,
            ),
            e.AssistantMessage(text=reply.text, calls=calls, extra=reply.extra, cut_off=reply.cut_off),
        )

    def _end(self, ended: e.TurnEnded) -> None:
        self._role.end_turn(self._lease, ended)
