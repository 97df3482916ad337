"""Every setting, read from the environment or `.env`. docs/configuration.md is held to this class."""

import os
import re
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, SecretStr, ValidationError, field_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from tendril_bot.domain import ID_PATTERN, Refusal, Session
from tendril_bot.domain.hosts import host_matches, normalise_host

MB = 1024 * 1024
# The channel of `tendril tools run`.
COMMAND_LINE = "cli"
# The newest Sonnet that the pinned libraries can drive and price.
DEFAULT_MODEL = "claude-sonnet-5-5"


def _split_list(value: object) -> object:
    return tuple(filter(None, re.split(r"[,;\s]+", value))) if isinstance(value, str) else value


CommaList = Annotated[tuple[str, ...], NoDecode, BeforeValidator(_split_list)]
Count = Annotated[int, Field(gt=0)]
Amount = Annotated[float, Field(gt=0, allow_inf_nan=False)]
ZeroOrMore = Annotated[int, Field(ge=0)]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="TENDRIL_",
        env_ignore_empty=True,
        extra="ignore",
        frozen=True,
        str_strip_whitespace=True,
        validate_by_name=True,
    )

    # Slack
    slack_bot_token: SecretStr | None = Field(None, validation_alias="SLACK_BOT_TOKEN")
    slack_app_token: SecretStr | None = Field(None, validation_alias="SLACK_APP_TOKEN")
    slack_signing_secret: SecretStr | None = Field(None, validation_alias="SLACK_SIGNING_SECRET")
    slack_client_id: str | None = Field(None, validation_alias="SLACK_CLIENT_ID")
    slack_client_secret: SecretStr | None = Field(None, validation_alias="SLACK_CLIENT_SECRET")
    slack_api_url: str = Field("https://slack.com/api/", validation_alias="SLACK_API_URL")
    slack_ping_seconds: Amount = 5
    agent_view: bool = False
    workspaces: CommaList = ()
    admins: CommaList = ()
    auditors: CommaList = ()
    allow_guests: bool = False
    allow_external: bool = False
    dm_context_minutes: ZeroOrMore = 30
    thread_context_chars: Count = 12_000
    max_file_mb: Amount = 25
    upload_seconds: Amount = 900

    # Model
    provider: Literal["bedrock", "anthropic", "openai", "ollama"] = "bedrock"
    model: str = DEFAULT_MODEL
    small_model: str | None = None
    model_url: str | None = None
    model_max_tokens: Count = 16_000
    model_attempts: Count = 6
    model_retry_seconds: Amount = 2
    context_tokens: Count = 100_000
    small_model_calls: Count = 16

    # Web search
    web_search: Literal["aws", "brave", "tavily", "searxng", "none"] | None = None
    web_search_key: SecretStr | None = None
    web_search_url: str | None = None

    # Turns
    turn_model_calls: Count = 20
    turn_tokens: Count = 600_000
    turn_timeout: Amount = 600
    max_turns: Count = 128
    max_turns_per_person: Count = 100
    result_chars: Count = 16_000
    daily_tokens_per_person: ZeroOrMore = 5_000_000
    daily_tokens_per_workspace: ZeroOrMore = 100_000_000

    # Registry
    embedding_model: str = "Xenova/all-MiniLM-L6-v2"
    embedding_retry_seconds: Amount = 600
    search_results: Count = 5
    list_limit: Count = 50
    max_code_kb: Count = 200
    learned_requests: ZeroOrMore = 50

    # Sandbox
    tool_timeout: Amount = 45
    tool_cpu_seconds: Count = 30
    tool_memory_mb: Count = 512
    tool_output_mb: Amount = 4
    tool_call_mb: Amount = 100
    tool_file_mb: Amount = 64
    thread_folder_mb: Amount = 256
    tool_requests: Count = 200
    tool_download_mb: Amount = 64
    tool_upload_mb: Amount = 16
    max_runs: Count = 16
    max_long_jobs: Count = 8
    max_spares: ZeroOrMore = 128
    spare_seconds: Amount = 120
    allowed_hosts: CommaList = ()
    private_hosts: CommaList = ()
    packages: CommaList = ("*",)
    package_timeout: Amount = 120
    max_imports: Count = 32
    require_wall: bool = False

    # Secrets, approvals and schedules
    secret_key: SecretStr | None = None
    sql_connections: Count = 4
    guard_threads: bool = True
    approval_hours: Amount = 24
    state_kb: Count = 64
    schedule_min_minutes: Amount = 5
    schedules_per_person: Count = 20
    schedule_failures: Count = 3
    schedule_attempts: Count = 200
    trigger_burst: Count = 30
    trigger_daily: Count = 200
    trigger_held: Count = 1000
    webhook_kb: Count = 1024

    # MCP servers
    mcp_answer_mb: Amount = 16
    mcp_check_minutes: Amount = 60

    # Memory
    facts_per_person: Count = 200
    facts_per_audience: Count = 1000

    # Operating
    data_dir: Path = Path("registry")
    database_url: SecretStr | None = None
    database_ca: str | None = None
    replica_timeout: Amount = 30
    session_days: Amount = 30
    reinstall_days: Amount = 30
    drain_seconds: Amount = 10
    port: Annotated[int, Field(ge=0, le=65535)] | None = Field(None, validation_alias="PORT")
    public_url: str | None = None
    bind: str = "0.0.0.0"
    log_level: Literal["debug", "info", "warning", "error"] = "info"

    @field_validator("provider", "log_level", "web_search", mode="before")
    @classmethod
    def _ignore_case(cls, value: str | None) -> str | None:
        return value and value.strip().lower()

    @field_validator("slack_api_url", "model_url", "public_url", "web_search_url")
    @classmethod
    def _require_url(cls, value: str | None) -> str | None:
        if value is not None and not re.match(r"https?://[^/\s]+", value):
            raise ValueError("it should be a URL that starts with https:// or http://")
        return value

    @field_validator("slack_api_url")
    @classmethod
    def _end_in_slash(cls, value: str) -> str:
        return value.rstrip("/") + "/"

    @field_validator("allowed_hosts", "private_hosts")
    @classmethod
    def _require_hosts(cls, value: tuple[str, ...]) -> tuple[str, ...]:
        try:
            return tuple(host if host == "*" else normalise_host(host) for host in value)
        except Refusal as refusal:
            raise ValueError(str(refusal).removesuffix(".")) from None

    @field_validator("data_dir")
    @classmethod
    def _make_absolute(cls, value: Path) -> Path:
        return Path(os.path.expandvars(value)).expanduser().resolve()

    def with_small_model(self) -> "Settings":
        return self.model_copy(update={"model": self.small_model or self.model})

    @property
    def serve_lock(self) -> Path:
        return self.data_dir / "serve.lock"

    @property
    def workspaces_dir(self) -> Path:
        if self.database_url:
            # Only a cache, and each process's own.
            return self.data_dir / "cache" / "files" / str(os.getpid())
        return self.data_dir / "workspaces"

    def require_allowed(self, host: str, port: int, shown_as: str | None = None) -> None:
        allowed = self.allowed_hosts
        if allowed and "*" not in allowed and not host_matches(host, port, allowed):
            raise Refusal(
                f"The operator does not allow {shown_as or host} (TENDRIL_ALLOWED_HOSTS)."
                f" Allowed: {', '.join(allowed)}."
            )

    def workspace_dir(self, workspace: str) -> Path:
        return self.workspaces_dir / _path_part(workspace)

    def session_dir(self, session: Session) -> Path:
        workspace = self.workspace_dir(session.workspace)
        if session.channel == COMMAND_LINE:
            # The operator puts files here and takes them out, so it stays where it is with PostgreSQL too.
            workspace = self.data_dir / "workspaces" / workspace.name
        return workspace / "threads" / _path_part(f"{session.channel}-{session.thread}")

    def outgoing_dir(self, session: Session) -> Path:
        return self.workspace_dir(session.workspace) / "outgoing" / self.session_dir(session).name


def _path_part(name: str) -> str:
    if not re.fullmatch(ID_PATTERN, name):
        raise Refusal(f"{name!r} is not a valid id. Use letters, digits, dots and dashes, such as T0123ABC or local.")
    return name


def variable_name(field: str) -> str:
    alias = Settings.model_fields[field].validation_alias if field in Settings.model_fields else field
    return str(alias or f"TENDRIL_{field}").upper()


def load_settings() -> Settings:
    """Reads `.env` into the environment, where boto3 and the other providers' clients also look, and validates."""
    try:
        _load_env_file(Path(".env"))
        return Settings()
    except ValidationError as error:
        faults = "; ".join(f"{variable_name(str(fault['loc'][0]))}: {fault['msg']}" for fault in error.errors())
        raise Refusal(f"Bad setting. {faults}. Correct it in the environment or in .env.") from None
    except (OSError, ValueError) as error:
        raise Refusal(f"Cannot read .env ({error}). Save it as UTF-8 text, and use a UTF-8 locale.") from None


def _load_env_file(path: Path) -> None:
    """A line that cannot be read is refused, since skipping it could drop a limit. An empty value sets nothing."""
    from dotenv.parser import parse_stream

    if not path.exists() or path.is_dir():
        return
    with path.open(encoding="utf-8-sig") as file:
        lines = list(parse_stream(file))
    if bad := next((line.original for line in lines if line.error), None):
        # The parser counts the blank lines before a statement as its start.
        number = bad.line + bad.string.removesuffix(bad.string.lstrip()).count("\n")
        raise Refusal(f"Line {number} of .env is not NAME=value. Correct it, and close any quote that it opens.")
    for name, value in {line.key: line.value for line in lines}.items():
        if name and value:
            os.environ.setdefault(name, value)


def installed_version() -> str:
    with suppress(PackageNotFoundError):
        return version("tendril-bot")
    return "checkout"
