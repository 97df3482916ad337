import pytest

from tests.cli.program import Program
from tests.cli.service import Service
from tests.standins import Bedrock, Slack


@pytest.fixture
def tendril(tmp_path):
    return Program(tmp_path)


@pytest.fixture
async def model(tendril):
    async with Bedrock() as bedrock:
        tendril.env["TENDRIL_MODEL_URL"] = bedrock.url
        yield bedrock
        assert bedrock.violations == []


@pytest.fixture
async def slack(tendril):
    async with Slack() as standin:
        tendril.env["SLACK_API_URL"] = standin.api_url
        yield standin


@pytest.fixture
async def service(tendril):
    async with Service() as standin:
        tendril.env |= standin.env
        yield standin
