"""The one object through which everything stored is reached."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from tendril_bot.domain import Refusal
from tendril_bot.settings import Settings
from tendril_bot.store.approvals import ApprovalStore
from tendril_bot.store.audit import AdminAudit, Audit
from tendril_bot.store.certificates import verified_url
from tendril_bot.store.consents import ConsentStore
from tendril_bot.store.database import Database, Driver
from tendril_bot.store.deliveries import DeliveryStore, PostStore
from tendril_bot.store.facts import FactStore
from tendril_bot.store.mcp import McpStore
from tendril_bot.store.messages import MessageStore
from tendril_bot.store.origins import OriginStore
from tendril_bot.store.questions import QuestionStore
from tendril_bot.store.replica import Replica
from tendril_bot.store.schedules import FiringStore, ScheduleStore
from tendril_bot.store.search import PhraseStore
from tendril_bot.store.secrets import SecretStore
from tendril_bot.store.sessions import Cleanup, FileStore, SessionStore, ThreadStore
from tendril_bot.store.sqlite import open_sqlite
from tendril_bot.store.tool_runs import HealthLog, StateStore
from tendril_bot.store.tools import ToolReader, ToolWriter
from tendril_bot.store.usage import UsageStore
from tendril_bot.store.workspaces import InstallationStore, OwnerStore, WelcomeStore
from tendril_bot.store.writes import WriteStore


class Store(Database):
    """The database, with an attribute for each group of tables."""

    def __init__(self, driver: Driver) -> None:
        super().__init__(driver)
        self.replica = Replica(self)
        self.admin_audit = AdminAudit(self)
        self.approvals = ApprovalStore(self)
        self.audit = Audit(self)
        self.cleanup = Cleanup(self)
        self.consents = ConsentStore(self)
        self.deliveries = DeliveryStore(self, self.replica)
        self.facts = FactStore(self)
        self.files = FileStore(self)
        self.firings = FiringStore(self)
        self.health = HealthLog(self)
        self.installations = InstallationStore(self)
        self.mcp = McpStore(self)
        self.messages = MessageStore(self, self.replica)
        self.owners = OwnerStore(self)
        self.origins = OriginStore(self)
        self.phrases = PhraseStore(self)
        self.posts = PostStore(self)
        self.questions = QuestionStore(self)
        self.schedules = ScheduleStore(self)
        self.secrets = SecretStore(self)
        self.sessions = SessionStore(self)
        self.states = StateStore(self)
        self.threads = ThreadStore(self)
        self.tool_changes = ToolWriter(self)
        self.tools = ToolReader(self)
        self.usage = UsageStore(self)
        self.welcomes = WelcomeStore(self)
        self.writes = WriteStore(self)


@asynccontextmanager
async def open_database(data_dir: Path) -> AsyncIterator[Store]:
    async with open_sqlite(data_dir) as driver:
        yield Store(driver)


@asynccontextmanager
async def open_store(settings: Settings) -> AsyncIterator[Store]:
    """Opens PostgreSQL if the settings name one, and else the SQLite file in the data folder."""
    if settings.database_url is None:
        async with open_database(settings.data_dir) as store:
            yield store
        return
    if settings.secret_key is None:
        raise Refusal(
            "With TENDRIL_DATABASE_URL, every replica needs the same TENDRIL_SECRET_KEY. Set it to the content of your"
            " data folder's secret.key or, for a new installation, to the output of `openssl rand -base64 32`."
        )
    from tendril_bot.store.postgres import open_postgres

    url = await asyncio.to_thread(verified_url, settings.database_url.get_secret_value(), settings)
    async with open_postgres(url) as driver:
        yield Store(driver)
