"""The parts of the service that an agent works with."""

from dataclasses import dataclass

from controller.accounts import Accounts
from controller.fleet import Fleet
from controller.library.catalog import Library
from controller.library.gate import Gate
from controller.llm import Model
from controller.settings import Settings

NO_MODEL = (
    "No model is configured. Set HERMETIC_MODEL__NAME, and HERMETIC_MODEL__BASE_URL or "
    "HERMETIC_MODEL__API_KEY, then restart the service."
)


@dataclass(frozen=True)
class Resources:
    settings: Settings
    accounts: Accounts
    fleet: Fleet
    library: Library
    gate: Gate
    model: Model | None
