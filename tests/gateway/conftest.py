import pytest

from tendril_bot.sandbox import Job
from tendril_bot.secrets.cipher import Cipher
from tendril_bot.secrets.vault import Vault
from tendril_bot.store.store import open_store
from tests.registry.cast import ADMIN, public
from tests.sandbox.conftest import authority, bench, canary, online, open_bench, open_site, other, site, stack

__all__ = ["authority", "bench", "canary", "online", "open_bench", "open_site", "other", "site", "stack"]

VALUE = 'hunter2/Zx+9 "q"&=tail'


@pytest.fixture
async def vault(online, stack):
    store = await stack.enter_async_context(open_store(online.settings))
    return Vault(store.secrets, Cipher(online.settings), store.audit)


@pytest.fixture
def key(vault, online):
    """Sets the secret KEY for these sites, and gives the fields of a job that may use it."""

    async def fields(*sites, in_query=False, writes=False):
        hosts = [each.host for each in sites]
        secret = await vault.set(public(ADMIN), "KEY", VALUE, hosts, shared=True, allow_in_query=in_query)
        job = vault.equip(Job("", {}, online.folder, writes=writes), public(ADMIN), [secret])
        return {"authorizers": job.authorizers, "writes": writes}

    return fields
