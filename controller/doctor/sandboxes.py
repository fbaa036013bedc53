"""Starts a sandbox of each profile, and judges its isolation as seen from inside."""

import secrets
from collections.abc import Callable, Iterator
from contextlib import closing

from controller.doctor.findings import FAULTS, Finding, failure
from controller.errors import OperatorError
from controller.fleet.profiles import DEFAULT, limits_of
from controller.sandboxes import Backend, Limits, Observation, choose_backend, observe
from controller.settings import Settings
from controller.signing.keys import load_keys


def check_sandboxes(settings: Settings, progress: Callable[[str], None]) -> Iterator[Finding]:
    try:
        backend = choose_backend(settings, _installation(settings), progress, remember=False)
    except FAULTS as error:
        yield failure("backend", error)
        return
    yield Finding("backend", "ok", backend.name)
    for profile in dict.fromkeys([DEFAULT, *settings.sandbox.profiles]):
        try:
            observations = _probe(backend, limits_of(settings.sandbox, profile))
        except FAULTS as error:
            yield failure(f"sandbox {profile}", error, "Check this profile's image, runtime and limits.")
        else:
            yield from (judge(profile, observation, backend) for observation in observations)


def _installation(settings: Settings) -> str:
    """The real one where it is known, so that the service removes what a killed doctor leaves."""
    try:
        return load_keys(settings.home / "keys", ()).root.installation
    except OperatorError:
        return secrets.token_hex(6)


def _probe(backend: Backend, limits: Limits) -> list[Observation]:
    # The reconciler spares an id of this form until its next pass, a minute later.
    sandbox_id = f"doctor-{secrets.token_hex(6)}"
    try:
        backend.start(sandbox_id, limits)
        with closing(backend.connect(sandbox_id)) as sandbox:
            return observe(sandbox)
    finally:
        backend.remove(sandbox_id)


def judge(profile: str, seen: Observation, backend: Backend) -> Finding:
    check = f"sandbox {profile}: {seen.name}"
    if seen.holds:
        return Finding(check, "ok", seen.detail)
    if any(seen.name in phrase for phrase in backend.unenforced):
        advice = f"Here {backend.name} does not enforce it. For that, use a Docker engine that does."
        return Finding(check, "warning", f"{seen.detail}. {advice}")
    advice = f"Check the profile's image and runtime, and how {backend.name} is set up, before running work."
    return Finding(check, "failed", f"{seen.detail}. {advice}")
