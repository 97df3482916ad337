from contextlib import AsyncExitStack

import pytest

from tendril_bot.registry import Registry
from tendril_bot.runtime import open_capabilities
from tendril_bot.settings import Settings
from tendril_bot.store.store import open_store
from tests.harness import Site
from tests.model_cache import share_model_cache
from tests.registry.cast import Client


@pytest.fixture
async def open_registry(settings):
    """Each call has its own connections and index, as another process would."""
    async with AsyncExitStack() as stack:

        async def open_one(**changes):
            changed = settings.model_copy(update=changes)
            db = await stack.enter_async_context(open_store(changed))
            return await stack.enter_async_context(Registry(db, changed))

        yield open_one


@pytest.fixture
async def registry(open_registry):
    return await open_registry()


@pytest.fixture
def model_name(settings):
    share_model_cache(settings.data_dir)
    return Settings().embedding_model


@pytest.fixture
async def with_model(model_name, open_registry):
    registry = await open_registry(embedding_model=model_name)
    assert await registry.search_ready()
    return registry


@pytest.fixture(params=["registry", "with_model"], ids=["full-text", "embeddings"])
def either(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
async def site():
    async with Site() as site:
        yield site


@pytest.fixture
async def client(settings, site):
    async with open_capabilities(settings.model_copy(update={"private_hosts": (site.host,)})) as services:
        yield Client(services)
