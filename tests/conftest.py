import gc
import os
from functools import cache

import botocore.session
import pytest
from hypothesis import settings as hypothesis_settings

from tendril_bot.settings import Settings
from tendril_bot.store.store import open_store
from tests import forks
from tests.closed_port import CLOSED_URL

ON_BOTH_DATABASES = (
    "tests.schedules.test_outcomes",
    "tests.schedules.test_transfers",
    "tests.schedules.test_webhooks",
    "tests.formats",
    "tests.registry",
    "tests.store",
    "tests.slack.test_audit",
    "tests.slack.test_story",
)

pytest.register_assert_rewrite("tests.chaos")
hypothesis_settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis_settings.load_profile("seeded")
# Each bot would otherwise read and parse AWS's descriptions of its services again.
botocore.session.create_loader = cache(botocore.session.create_loader)
forks.enable()


@pytest.fixture(autouse=True)
def isolated_environment(monkeypatch):
    """No test may see the developer's own tokens, or look for cloud credentials."""
    for name in list(os.environ):
        if (
            name.startswith(("SLACK_", "TENDRIL_", "AWS_", "ANTHROPIC_", "OPENAI_", "OLLAMA_", "OTEL_"))
            or name == "PORT"
        ):
            monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "dummy")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "dummy")
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-west-2")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_ENDPOINT_URL_BEDROCK_AGENTCORE", CLOSED_URL)


def pytest_addoption(parser):
    parser.addoption("--all-on-postgres", action="store_true", help="run every test that can on PostgreSQL too")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """A garbage collection scans every library that any test has imported, so there are none yet, and few later."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(20_000, 20, 20)
        gc.enable()


def pytest_generate_tests(metafunc):
    is_listed = metafunc.module.__name__.startswith(ON_BOTH_DATABASES) or metafunc.config.option.all_on_postgres
    if is_listed and "database" in metafunc.fixturenames and not metafunc.definition.get_closest_marker("sqlite_only"):
        metafunc.parametrize("database", ["sqlite", pytest.param("postgres", marks=pytest.mark.outside)], indirect=True)


@pytest.fixture
def database(request):
    """Gives the settings that choose a test's database."""
    if getattr(request, "param", "sqlite") == "sqlite":
        return {}
    from tests.postgres import on_postgres

    options = on_postgres(request.getfixturevalue("postgres_url"))
    if request.config.option.all_on_postgres:
        # Some of these tests kill the bot, and its turns wait until it has been given up.
        options["replica_timeout"] = 6
    return options


@pytest.fixture
def settings(tmp_path, database):
    return Settings(data_dir=tmp_path / "data", embedding_model="none", **database)


@pytest.fixture
async def db(settings):
    async with open_store(settings) as store:
        yield store


@pytest.fixture(scope="session")
def postgres():
    from tests.postgres import Postgres

    with Postgres() as server:
        yield server


@pytest.fixture
def postgres_url(postgres):
    return postgres.new_database()
