from contextlib import AsyncExitStack

import pytest
import trustme

from tendril_bot.sandbox import Sandbox
from tests.sandbox.harness import Bench, serve_site


@pytest.fixture
async def stack():
    async with AsyncExitStack() as exits:
        yield exits


@pytest.fixture
def open_bench(settings, stack):
    async def open_with(kind=Sandbox, **changes):
        changed = settings.model_copy(update=changes)
        return Bench(await stack.enter_async_context(kind(changed)), changed)

    return open_with


@pytest.fixture
async def bench(open_bench):
    return await open_bench()


@pytest.fixture
def authority(tmp_path, monkeypatch):
    """A certificate authority that the gateway and the package fetcher trust."""
    made = trustme.CA()
    made.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    return made


@pytest.fixture
def open_site(stack):
    return lambda certificate=None: stack.enter_async_context(serve_site(certificate))


@pytest.fixture
async def site(open_site):
    return await open_site()


@pytest.fixture
async def other(open_site):
    return await open_site()


@pytest.fixture
async def online(open_bench, site, other):
    """A sandbox whose operator has listed both sites as private hosts."""
    return await open_bench(private_hosts=(site.host, other.host))


@pytest.fixture
def canary(tmp_path):
    path = tmp_path / "outside" / "canary.json"
    path.parent.mkdir()
    path.write_text('"CANARY"')
    return path
