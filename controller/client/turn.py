"""One message, and all that follows from it until the turn ends."""

import math
import time
from collections.abc import Generator
from contextlib import suppress

from controller.client.connection import Client, Json, Unreachable, route
from controller.errors import Conflict

PAUSES = (0.1, 0.2, 0.5, 1, 2, 4, 4, 4, 4)
"""Seconds before each new attempt at a broken stream. Progress starts the count again."""
STEADY_SECONDS = 10


class Turn:
    def __init__(self, client: Client, session_id: str, text: str) -> None:
        self._client = client
        self._session = session_id
        self._text = text
        self._after: int = client.get(route("sessions", session_id))["seq"]
        self._begun = False
        self._opened_at = math.inf
        self.message_id: str | None = None
        self.ended: Json | None = None

    def events(self) -> Generator[Json]:
        """Sends the message, then yields each event once, up to `turn_ended`. A second call carries on.

        Live notices come between the events. One of type `gap` says that some may have been missed.
        """
        pauses = iter(PAUSES)
        while not self.ended:
            after, self._opened_at = self._after, math.inf
            try:
                yield from self._follow()
            except Unreachable:
                if not self.message_id:
                    raise  # sending it again might say it twice
            if self.ended:
                return
            # A long command makes no events, and a proxy may cut even a healthy stream now and then.
            if self._after > after or time.monotonic() - self._opened_at > STEADY_SECONDS:
                pauses = iter(PAUSES)
            if (pause := next(pauses, None)) is None:
                raise Unreachable(
                    f"Lost {self._client.url} during the turn, which may still be running. "
                    f"Look later with `hermetic sessions show {self._session}`."
                )
            time.sleep(pause)

    def decide(self, call: str, *, approve: bool, reason: str = "") -> None:
        with suppress(Conflict):  # it was settled from somewhere else meanwhile
            path = route("sessions", self._session, "approvals", call)
            self._client.post(path, approve=approve, reason=reason)

    def interrupt(self) -> None:
        self._client.post(route("sessions", self._session, "interrupt"))

    def _follow(self) -> Generator[Json]:
        with self._client.stream(route("sessions", self._session, "events"), self._after) as events:
            self._opened_at = time.monotonic()
            if self.message_id:
                yield {"type": "gap"}
            else:
                # Only now that the stream is open, as live text is not kept for latecomers.
                sent = self._client.post(route("sessions", self._session, "messages"), text=self._text)
                self.message_id = sent["message_id"]
            for event in events:
                self._after = event.get("seq", self._after)
                if not self._begun:
                    self._begun = event["type"] == "user_message" and event["id"] == self.message_id
                    continue
                if event["type"] == "turn_ended":
                    self.ended = event
                yield event
                if self.ended:
                    return
