"""A step in a short session and in a long one. Both get their length by really running."""

import time
from itertools import pairwise

from benchmarks.growth.sampling import TENFOLD, USUAL, Pair, Result, in_turns, sizes
from benchmarks.growth.script import asking_for
from benchmarks.rig import Client, Model, deployment

SETTINGS = {"sandbox__backend": "bubblewrap", "skills__bundled": False}
MEASURED_STEPS = 5
LONGEST_TURN = 25
EVENTS_A_STEP = 4


def measure(model: Model, scale: float, rounds: int) -> Result:
    events = sizes(200, scale, least=4)
    step, first = Pair("a `terminal` step"), Pair("from a message to its first model request", judged=False)
    with deployment(model, **SETTINGS) as deployed:
        user = deployed.user("ana")
        long = _grown(user, events[TENFOLD])
        for size in in_turns(max(rounds // MEASURED_STEPS, 1)):
            # Measuring lengthens a session, so a short one serves once.
            session = _grown(user, events[USUAL]) if size == USUAL else long
            model.take()
            began = time.monotonic()
            _turn(user, session, MEASURED_STEPS)
            arrivals = model.take()
            if len(arrivals) != MEASURED_STEPS + 1 or not arrivals[-1].last.startswith("100"):
                raise SystemExit(f"A turn did not run its commands. The model last saw: {arrivals[-1:]}")
            first.add(size, arrivals[0].at - began)
            for before, after in pairwise(arrivals):
                step.add(size, after.at - before.answered)
            if size == USUAL:
                user.ok("DELETE", f"/sessions/{session}")
        reached = user.settle(long)["seq"]
    return Result(
        f"Sessions of {events[USUAL]:,} and {events[TENFOLD]:,} events; the long one ended at {reached:,}. "
        "A step lasts from the model's answer until it has read the next request.",
        [step, first],
    )


def _grown(user: Client, events: int) -> str:
    session, seq = user.session(), 0
    while seq < events:
        seq = _turn(user, session, min((events - seq) // EVENTS_A_STEP + 1, LONGEST_TURN))
    return session


def _turn(user: Client, session: str, steps: int) -> int:
    user.say(session, asking_for(steps))
    return int(user.settle(session, pause=0.1)["seq"])
