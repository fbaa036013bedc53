"""Every setting, with its default and its meaning. docs/settings.md is generated from this file."""

from pathlib import Path
from typing import Literal, Self
from zoneinfo import available_timezones

from pydantic import Field, SecretStr, field_validator, model_validator

from controller.errors import OperatorError
from controller.settings.checkpoints import CheckpointSettings
from controller.settings.curator import CuratorSettings
from controller.settings.diagnosis import DiagnosisSettings
from controller.settings.egress import EgressSettings
from controller.settings.gate import GateSettings, TrialSettings
from controller.settings.kubernetes import KubernetesSettings, PullPolicy, Toleration
from controller.settings.notifications import NotificationSettings
from controller.settings.operations import OperationsSettings
from controller.settings.oversight import ApprovalSettings, BudgetSettings, YoloSettings
from controller.settings.section import Section
from controller.settings.signin import SignInSettings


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
    input_price: float = Field(0, ge=0, le=1e9)
    """The price of a million input tokens, in any one currency."""
    output_price: float = Field(0, ge=0, le=1e9)
    """The price of a million output tokens."""
    cached_price: float | None = Field(None, ge=0, le=1e9)
    """The price of a million cached input tokens, if it differs."""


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
    node_selector: dict[str, str] | None = None
    """In place of `sandbox.kubernetes.node_selector`."""
    tolerations: tuple[Toleration, ...] | None = None
    """In place of `sandbox.kubernetes.tolerations`."""
    storage_class: str | None = None
    """In place of `sandbox.kubernetes.storage_class`."""
    image_pull_secrets: tuple[str, ...] | None = None
    """In place of `sandbox.kubernetes.image_pull_secrets`."""
    image_pull_policy: PullPolicy | None = None
    """In place of `sandbox.kubernetes.image_pull_policy`."""
    allow: tuple[str, ...] | None = Field(None, exclude=True)  # the proxy applies it, not the backend
    """In place of `egress.allow`."""


class SandboxSettings(Section):
    backend: Literal["auto", "docker", "bubblewrap", "kubernetes"] = "auto"
    """`auto` chooses once per home: Docker where it can serve, otherwise bubblewrap."""
    image: str | None = None
    """An existing sandbox image. Otherwise one is built on first start. Kubernetes needs one."""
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
    """A container runtime that the engine knows, such as `runsc` for gVisor, or a RuntimeClass."""
    kubernetes: KubernetesSettings = KubernetesSettings()
    profiles: dict[str, SandboxProfile] = Field({})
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
    background_grace_seconds: float = Field(300, ge=0)
    """How long after its last use such a sandbox keeps its place from a waiting user who has fewer."""
    hold_seconds: float = Field(15, ge=1)
    """How long a dead process goes on holding its sandboxes and its places in the queue."""
    retention_days: float | None = Field(None, gt=0, le=36_500)
    """After this many days unused, a session's owner is warned that it will be deleted. Unset means never."""
    retention_notice_days: float = Field(7, gt=0, le=36_500)
    """Days from that warning until the session and its workspace are deleted, unless it is used."""


class AgentSettings(Section):
    max_turns: int = Field(60, ge=1)
    """Model calls for one request, before one more for a summary."""
    command_idle_seconds: float = Field(180, ge=0.001, le=86_400)
    """Silence after which a command with no `timeout` of its own is killed."""
    command_seconds: float = Field(1200, ge=0.001, le=86_400)
    """How long such a command may run while it keeps printing."""
    fallback_model: str | None = None
    """Which of `models` to ask when a session's own fails."""
    cheap_model: str | None = None
    """Which of `models` to ask for background reviews and summaries."""
    repeat_warning: int = Field(3, ge=0, le=30)
    """Times in a row that the same call, or cycle of up to three, draws a warning. 0 turns it off."""
    repeat_limit: int = Field(6, ge=0, le=30)
    """Times in a row after which the turn is stopped. 0 turns it off."""


class ResetSettings(Section):
    mode: Literal["none", "idle", "daily", "both"] = "none"
    """When a session's next message starts a fresh conversation. Its history and workspace stay."""
    idle_minutes: float = Field(1440, gt=0)
    """The pause that counts as idle."""
    at_hour: int = Field(4, ge=0, le=23)
    """The hour at which a day ends."""
    timezone: str | None = None
    """Of that hour, such as `Europe/Warsaw`. Unset means the worker's own."""

    @field_validator("timezone")
    @classmethod
    def _known(cls, name: str | None) -> str | None:
        if name and name not in available_timezones():
            raise ValueError("there is no such time zone")
        return name


class SkillSettings(Section):
    creation_nudge_interval: int = Field(15, ge=0)
    """Tool calls between background reviews. 0 turns that off."""
    bundled: bool = True
    """Whether the team has the skills that come with Hermetic."""
    external_dirs: tuple[Path, ...] = ()
    """Folders of skills for the whole team, read at each start. A relative path starts at the home folder."""
    index_chars: int = Field(6000, ge=0)
    """Room for the index of skills in the system prompt."""
    offer_fixes: bool = True
    """Whether a patch to a team skill is proposed to the team without its author being asked."""
    proposal_days: float = Field(30, gt=0, le=36_500)
    """Days until a proposal that nobody has decided expires."""


class MemorySettings(Section):
    memory_enabled: bool = True
    """Whether the agent keeps notes for each user."""
    user_profile_enabled: bool = True
    """Whether the agent keeps a profile of each user."""
    memory_char_limit: int = Field(2200, ge=1)
    """Characters in one user's notes."""
    user_char_limit: int = Field(1375, ge=1)
    """Characters in one user's profile."""
    team_char_limit: int = Field(2200, ge=0)
    """Characters in the team's memory."""
    nudge_interval: int = Field(10, ge=0)
    """User turns between background reviews. 0 turns that off."""
    flush_min_turns: int = Field(6, ge=0)
    """A session with this many turns is reviewed when it is reset or compacted. 0 turns that off."""
    provider: str | None = None
    """Only the built-in stores exist. Any other value draws a warning at start."""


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
    worker_database_role: str | None = Field(None, pattern=r"^[a-z_][a-z0-9_-]{0,62}$")
    """An existing PostgreSQL role for workers. Whoever migrates gives it a worker's rights and no others."""
    worker_database_password: SecretStr | None = None
    """The password that `hermetic database worker-role` sets. Otherwise it reads standard input."""
    redis_url: SecretStr | None = None
    """A `redis://` URL. Unset means a queue inside the process."""
    ledger_head_secret: str | None = Field(None, pattern=r"^[a-z0-9-]+/[a-z0-9.-]+$")
    """`NAMESPACE/NAME` of a Kubernetes Secret that keeps the ledger's last head. The API writes it."""
    public_url: str | None = Field(None, pattern=r"^https?://[^\s/?#@]+/?$")
    """Where people reach the service, such as `https://hermetic.example.com`. Links and sign-on use it."""
    signin: SignInSettings = SignInSettings()
    notifications: NotificationSettings = NotificationSettings()
    model: ModelSettings = ModelSettings()
    models: dict[str, ModelSettings] = Field({})
    """More models to offer, by the name that users choose. One with no endpoint or key has `model`'s."""
    sandbox: SandboxSettings = SandboxSettings()
    checkpoints: CheckpointSettings = CheckpointSettings()
    egress: EgressSettings = EgressSettings()
    agent: AgentSettings = AgentSettings()
    approvals: ApprovalSettings = ApprovalSettings()
    yolo: YoloSettings = YoloSettings()
    budget: BudgetSettings = BudgetSettings()
    session_reset: ResetSettings = ResetSettings()
    skills: SkillSettings = SkillSettings()
    memory: MemorySettings = MemorySettings()
    gate: GateSettings = GateSettings()
    trials: TrialSettings = TrialSettings()
    diagnosis: DiagnosisSettings = DiagnosisSettings()
    curator: CuratorSettings = CuratorSettings()
    worker: WorkerSettings = WorkerSettings()
    operations: OperationsSettings = OperationsSettings()

    def offered_models(self) -> dict[str, ModelSettings]:
        if not self.model.name:
            return {}
        shared = {"base_url": self.model.base_url, "api_key": self.model.api_key}
        # A key is never sent to an endpoint other than the one that it was given for.
        return {self.model.name: self.model} | {
            name: model.model_copy(
                update={"name": model.name or name} | ({} if model.base_url or model.api_key else shared)
            )
            for name, model in self.models.items()
        }

    def unpriced_model(self) -> str | None:
        """One whose calls would count as free against a budget on cost, though nobody said that they are."""
        prices = {"input_price", "output_price"}
        return next(
            (name for name, model in self.offered_models().items() if not prices & model.model_fields_set),
            None,
        )

    @model_validator(mode="after")
    def _names_what_exists(self) -> Self:
        if self.models and not self.model.name:
            raise OperatorError("The setting models needs a default beside it. Set model.name.")
        for key in ("fallback_model", "cheap_model"):
            if (name := getattr(self.agent, key)) and name not in self.offered_models():
                raise OperatorError(f"The setting agent.{key} names {name!r}, which is not among models.")
        if any(budget.cost for _, budget in self.budget) and (name := self.unpriced_model()):
            raise OperatorError(
                f"A budget on cost needs every model's prices. Set them for {name}, to 0 if it is free."
            )
        if unknown := set(self.yolo.barred_profiles) - {"default", *self.sandbox.profiles}:
            raise OperatorError(
                f"The setting yolo.barred_profiles names {min(unknown)!r}, which is no profile."
            )
        return self
