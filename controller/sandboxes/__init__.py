"""Where commands run. Nothing here runs a command on the host, and nothing a sandbox sends is trusted."""

from controller.sandboxes.backend import Backend, Limits
from controller.sandboxes.choice import choose_backend
from controller.sandboxes.errors import FileError, SandboxLost
from controller.sandboxes.isolation import Observation, observe
from controller.sandboxes.results import CommandResult, FileInfo, ProcessInfo, ProcessLog
from controller.sandboxes.sandbox import Sandbox

__all__ = [
    "Backend",
    "CommandResult",
    "FileError",
    "FileInfo",
    "Limits",
    "Observation",
    "ProcessInfo",
    "ProcessLog",
    "Sandbox",
    "SandboxLost",
    "choose_backend",
    "observe",
]
