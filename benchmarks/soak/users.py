"""A user, who opens a session, talks, reads what became of it, deletes it and begins again."""

import random
import threading
import time
from dataclasses import dataclass, field

from benchmarks.rig import Client
from benchmarks.soak import script
from benchmarks.soak.checks import History

PATIENCE_SECONDS = 180
READ_ATTEMPTS = 10


@dataclass
class User:
    client: Client
    chance: random.Random
    histories: list[History] = field(default_factory=list)

    def work(self, until: threading.Event) -> None:
        while not until.is_set():
            session = self.client.session()
            accepted = [self._ask(session, number) for number in range(self.chance.randint(1, 5))]
            self._wait(session)
            marks = self._marks(session)
            events = list(self.client.items(f"/sessions/{session}/events"))
            self.histories.append(History(session, accepted, events, marks))
            self.client.ok("DELETE", f"/sessions/{session}")

    def _ask(self, session: str, number: int) -> str:
        text = script.prompt(f"message-{number}", self.chance.randint(1, 5), self.chance.uniform(0, 1))
        accepted = self.client.say(session, text)
        if self.chance.random() < 0.75:
            self._wait(session)
        else:  # the next message comes in the middle of the turn
            time.sleep(self.chance.uniform(0, 2))
        return str(accepted["message_id"])

    def _wait(self, session: str) -> None:
        self.client.settle(session, PATIENCE_SECONDS, pause=0.25)

    def _marks(self, session: str) -> list[str]:
        """The sandbox may be killed under this command, too."""
        command = f"touch {script.MARKS}; cat {script.MARKS}"
        for _ in range(READ_ATTEMPTS):
            reply = self.client.post(f"/sessions/{session}/exec", json={"command": command})
            if reply.is_success and reply.json()["exit_code"] == 0:
                return list(reply.json()["stdout"].split())
            time.sleep(1)
        raise SystemExit(f"The workspace of {session} cannot be read: {reply.text}")
