"""Counting how each model gets its tool calls wrong. Only names from our own schemas are kept."""

from typing import Literal

from pydantic import ValidationError
from sqlalchemy import Connection
from sqlalchemy.dialects import postgresql, sqlite

from controller.agent.tables import tool_counts
from controller.agent.tools import Toolbox
from controller.agent.tools.patch import Patch
from controller.clock import DAY, now
from controller.errors import HermeticError, UserError

Fault = Literal["bad_arguments", "unknown_tool", "failed_patch", "loop"]
CALL = "call"
"""The kind under which every call is counted, to give the faults their rates."""


class Faults:
    """Those of one call."""

    def __init__(self, toolbox: Toolbox, name: str) -> None:
        schemas = {schema["function"]["name"]: schema["function"] for schema in toolbox.schemas}
        self._tool = name if name in schemas else ""
        self._arguments = list(schemas[name]["parameters"]["properties"]) if self._tool else []
        self._found: dict[Fault, str] = {}

    def in_parsing(self, error: HermeticError) -> None:
        cause = error.__context__
        blamed = (
            [at for f in cause.errors() for at in f["loc"][:1]] if isinstance(cause, ValidationError) else []
        )
        argument = next((name for name in self._arguments if name in blamed), "")
        self._found["bad_arguments" if self._tool else "unknown_tool"] = argument

    def in_running(self, error: HermeticError) -> None:
        if self._tool == Patch.tool and isinstance(error, UserError):
            self._found["failed_patch"] = "old_string" if str(error).startswith("old_string") else "path"
        for name in self._arguments:
            if str(error).endswith(f"needs the argument {name}."):
                self._found["bad_arguments"] = name

    def in_a_loop(self) -> None:
        self._found["loop"] = ""

    def record(self, model: str, connection: Connection) -> None:
        insert = sqlite.insert if connection.dialect.name == "sqlite" else postgresql.insert
        row = {"model": model, "day": now() // DAY, "tool": self._tool, "times": 1}
        # The call's row comes first, so that two transactions never wait for each other.
        for kind, argument in [(CALL, ""), *self._found.items()]:
            first = insert(tool_counts).values(**row, kind=kind, argument=argument)
            again = {"times": tool_counts.c.times + 1}
            connection.execute(
                first.on_conflict_do_update(index_elements=tool_counts.primary_key, set_=again)
            )
