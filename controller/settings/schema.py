"""Every setting, with its default and its meaning. docs/settings.md is generated from this file."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, SecretStr


class Section(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", use_attribute_docstrings=True, coerce_numbers_to_str=True
    )


class ModelSettings(Section):
    base_url: str | None = Field(None, pattern=r"^https?://\S+$")
    """An OpenAI-compatible endpoint. Falls back on `OPENAI_BASE_URL`, then on OpenAI's own."""
    name: str | None = None
    """The model to ask for. Until it is set, the service runs but refuses messages."""
    api_key: SecretStr | None = None
    """Falls back on `OPENAI_API_KEY`. Local servers need none."""
    context_length: int = Field(128_000, ge=2048)
    """The model's window, in tokens."""
    idle_timeout: float = Field(300, gt=0)
    """Seconds of silence after which a model call has stalled."""


class SandboxProfile(Section):
    image: str | None = None
    """A sandbox image, such as one extended with a team's tools."""
    memory_mb: int | None = Field(None, ge=64)
    """In place of `sandbox.memory_mb`."""
    cpus: float | None = Field(None, gt=0)
    """In place of `sandbox.cpus`."""
    processes: int | None = Field(None, ge=16)
    """In place of `sandbox.processes`."""
    disk_mb: int | None = Field(None, ge=1)
    """In place of `sandbox.disk_mb`."""
    runtime: str | None = None
    """In place of `sandbox.runtime`."""


class SandboxSettings(Section):
    backend: Literal["auto", "docker", "bubblewrap"] = "auto"
    """`auto` chooses once per home: Docker where it can serve, otherwise bubblewrap."""
    image: str | None = None
    """An existing sandbox image. Otherwise one is built on first start."""
    base_image: str = "python:3.13-slim"
    """The base for that build."""
    memory_mb: int = Field(2048, ge=64)
    """Memory for each sandbox, in MiB."""
    cpus: float = Field(1.0, gt=0)
    """Cores for each sandbox."""
    processes: int = Field(512, ge=16)
    """Processes and threads in each sandbox."""
    disk_mb: int = Field(10_240, ge=1)
    """Disk for each sandbox, in MiB."""
    runtime: str | None = None
    """A container runtime that the engine knows, such as `runsc` for gVisor."""
    profiles: dict[str, SandboxProfile] = {}
    """Other kinds of sandbox that a session may ask for by name. What one leaves out is as above."""
    warm_pool: int = Field(2, ge=0)
    """Started, unused sandboxes kept for new sessions. They come on top of `max_total`."""
    max_per_user: int = Field(8, ge=1)
    """Running sandboxes for one user. Past this an idle one is stopped, or the work queues."""
    max_total: int = Field(16, ge=1)
    """Running sandboxes for all users together."""
    idle_seconds: float = Field(900, gt=0)
    """A sandbox unused for this long is stopped. Its workspace is kept."""
    background_seconds: float = Field(14_400, ge=0)
    """How long after its last use a live background process keeps a sandbox from being stopped."""
    hold_seconds: float = Field(15, ge=1)
    """How long a dead process goes on holding its sandboxes and its places in the queue."""
    retention_days: float | None = Field(None, gt=0, le=36_500)
    """After this many days unused, a session's owner is warned that it will be deleted. Unset means never."""
    retention_notice_days: float = Field(7, gt=0, le=36_500)
    """Days from that warning until the session and its workspace are deleted, unless it is used."""


class AgentSettings(Section):
    max_turns: int = Field(60, ge=1)
    """Model calls for one request, before one more for a summary."""


class SkillSettings(Section):
    creation_nudge_interval: int = Field(15, ge=0)
    """Tool calls between background reviews. 0 turns them off."""


class MemorySettings(Section):
    memory_enabled: bool = True
    """Whether the agent keeps notes for each user."""
    user_profile_enabled: bool = True
    """Whether the agent keeps a profile of each user."""
    memory_char_limit: int = Field(2200, ge=1)
    """Characters in one user's notes."""
    user_char_limit: int = Field(1375, ge=1)
    """Characters in one user's profile."""


class WorkerSettings(Section):
    threads: int = Field(256, ge=1)
    """Jobs that one worker runs at once."""
    lease_seconds: float = Field(15, ge=1)
    """How long a dead worker's sessions wait before another worker takes them."""
    slice_seconds: float = Field(60, gt=0)
    """A session that has run this long goes to the back of the queue after its current step."""


class Settings(Section):
    home: Path
    """Data, keys and `config.yaml`; `~/.hermetic` by default. Set it in the environment only."""
    admin_token: SecretStr | None = Field(None, min_length=8, max_length=512)
    """The token of the first user, `admin`. Otherwise one is generated and shown once."""
    database_url: SecretStr | None = None
    """A `postgresql://` URL. Unset means SQLite in the home folder."""
    redis_url: SecretStr | None = None
    """A `redis://` URL. Unset means a queue inside the process."""
    model: ModelSettings = ModelSettings()
    sandbox: SandboxSettings = SandboxSettings()
    agent: AgentSettings = AgentSettings()
    skills: SkillSettings = SkillSettings()
    memory: MemorySettings = MemorySettings()
    worker: WorkerSettings = WorkerSettings()
