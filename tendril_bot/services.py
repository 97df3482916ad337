"""Everything beneath the agent, opened and closed together. A command on stored data needs nothing more."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from tendril_bot.consent.approvals import Approvals
from tendril_bot.consent.flow import Flow
from tendril_bot.domain import Caller, Message
from tendril_bot.logs import keep_locals_out_of_logs
from tendril_bot.mcp.servers import Servers
from tendril_bot.memory.recall import Recall
from tendril_bot.memory.rules import Memory
from tendril_bot.registry import Registry
from tendril_bot.running.budgets import Budgets
from tendril_bot.running.runner import Runner
from tendril_bot.sandbox import Sandbox
from tendril_bot.sandbox.mirror import Mirror
from tendril_bot.schedules.rules import Schedules
from tendril_bot.schedules.transfers import Transfers
from tendril_bot.secrets.cipher import Cipher
from tendril_bot.secrets.vault import Vault
from tendril_bot.settings import Settings
from tendril_bot.store.store import Store, open_store


class Services:
    def __init__(self, settings: Settings, db: Store, registry: Registry, sandbox: Sandbox) -> None:
        self.settings = settings
        self.store = db
        self.registry = registry
        self.sandbox = sandbox
        self.files = Mirror(db, settings)
        self.audit = db.audit
        self.cipher = Cipher(settings)
        self.sessions = db.sessions
        self.vault = Vault(db.secrets, self.cipher, self.audit)
        self.approvals = Approvals(db, settings, registry)
        self.budgets = Budgets(db.usage, settings)
        self.mcp = Servers(db, registry, self.vault)
        self.memory = Memory(db, settings)
        self.recall = Recall(db.facts, settings, registry.embedder)
        self.runner = Runner(db, settings, registry, sandbox, self.vault, self.approvals)
        self.schedules = Schedules(db, settings, registry, self.vault, self.runner)
        self.transfers = Transfers(db, self.schedules, self.vault)

    def flow(self, caller: Caller, cause: Message | None = None) -> Flow:
        return Flow(self.store, self.settings, caller, cause)


@asynccontextmanager
async def open_services(settings: Settings) -> AsyncIterator[Services]:
    keep_locals_out_of_logs()
    async with (
        open_store(settings) as db,
        Registry(db, settings) as registry,
        Sandbox(settings) as sandbox,
    ):
        services = Services(settings, db, registry, sandbox)
        async with services.files:
            settings.workspaces_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
            try:
                yield services
            finally:
                await services.vault.tokens.finish_renewals()
