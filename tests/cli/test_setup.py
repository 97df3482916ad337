import stat

import pytest
import yaml
from dotenv import dotenv_values

from tendril_bot.slack.api.manifest import bot_scopes, creation_link
from tests.standins import Anthropic, fail
from tests.standins.web_search import WebSearch


@pytest.fixture
def slack(slack):
    slack.scopes = set(bot_scopes())
    return slack


def findings(ended):
    return {each["check"]: (each["status"], each["detail"]) for each in ended.json}


async def test_with_no_terminal_serve_and_setup_print_the_steps(tendril):
    for command in ((), ("setup",)):
        ended = await tendril.run(*command)
        assert ended.code == 1
        assert creation_link() in ended.err and "SLACK_APP_TOKEN" in ended.err


@pytest.mark.parametrize(
    ("given", "missing"),
    [
        ("SLACK_BOT_TOKEN", "Socket Mode needs SLACK_APP_TOKEN,"),
        ("SLACK_APP_TOKEN", "Socket Mode needs SLACK_BOT_TOKEN,"),
        ("SLACK_SIGNING_SECRET", "HTTP mode needs SLACK_BOT_TOKEN,"),
        ("SLACK_CLIENT_ID", "needs SLACK_CLIENT_SECRET and SLACK_SIGNING_SECRET,"),
    ],
)
async def test_serve_names_what_is_missing(tendril, given, missing):
    assert missing in await tendril.refused("serve", env={given: "dummy"})


async def test_setup_checks_each_answer_and_keeps_the_rest_of_the_file(tendril, slack):
    env_file = tendril.folder / ".env"
    env_file.write_text("# ours\nTENDRIL_ADMINS=U1\nSLACK_BOT_TOKEN=xoxb-old")
    env_file.chmod(0o644)
    async with Anthropic(api_key="sk-right#1") as anthropic:
        anthropic.respond = "ready"
        tendril.env["TENDRIL_MODEL_URL"] = anthropic.url
        async with tendril.at_terminal("setup") as screen:
            await screen.answers("Bot token (")
            await screen.sees("Slack refused SLACK_BOT_TOKEN (invalid_auth)")
            await screen.answers("Try again?")
            await screen.answers("Bot token (", f" {slack.workspace.bot_token} ")
            await screen.sees("Example Co")
            await screen.answers("App token (", slack.app_token)
            for key, verdict in (("sk-wrong", "did not accept ANTHROPIC_API_KEY"), ("sk-right#1", "answered in")):
                await screen.answers("Provider (", "Anthropic")
                await screen.answers("Server URL")
                await screen.answers("Anthropic API key", key)
                await screen.answers("Model [")
                await screen.sees(verdict)
                if key == "sk-wrong":
                    await screen.answers("Try again?", "y")
            assert await screen.exit_code() == 0

    assert dotenv_values(env_file) == {
        "TENDRIL_ADMINS": "U1",
        "SLACK_BOT_TOKEN": slack.workspace.bot_token,
        "SLACK_APP_TOKEN": slack.app_token,
        "TENDRIL_PROVIDER": "anthropic",
        "TENDRIL_MODEL_URL": anthropic.url,
        "ANTHROPIC_API_KEY": "sk-right#1",
        "TENDRIL_MODEL": "claude-sonnet-5-5",
    }
    assert env_file.read_text().startswith("# ours\n")
    assert stat.S_IMODE(env_file.stat().st_mode) == 0o600
    assert not any(secret in screen.text for secret in (slack.workspace.bot_token, slack.app_token, "sk-right"))


async def test_leaving_setup_halfway_keeps_what_was_checked(tendril, slack):
    tendril.env["SLACK_BOT_TOKEN"] = "xoxb-stale"
    async with tendril.at_terminal("setup") as screen:
        await screen.answers("Bot token (", slack.workspace.bot_token)
        await screen.sees("SLACK_BOT_TOKEN is also set in your shell")
        await screen.sees("App token (")
        screen.type("\x03")
        assert await screen.exit_code() == 130

    assert (tendril.folder / ".env").read_text() == f"SLACK_BOT_TOKEN={slack.workspace.bot_token}\n"


@pytest.mark.parametrize("has_run", [False, True])
async def test_a_first_start_leads_through_setup_to_a_running_bot(tendril, slack, model, has_run):
    model.respond = "ready"
    if has_run:
        await tendril.ok("tools", "list")
    async with tendril.at_terminal() as screen:
        await screen.answers("Bot token (", slack.workspace.bot_token)
        await screen.answers("App token (", slack.app_token)
        for question in ("Provider (", "Server URL", "AWS region", "Bedrock API key", "Model ["):
            await screen.answers(question)
        await model.until(lambda: slack.connects, timeout=60)

    assert dotenv_values(tendril.folder / ".env")["TENDRIL_MODEL"] == "claude-sonnet-5-5"


async def test_doctor_passes_a_sound_installation(tendril, slack, model):
    model.script("ready")

    async with WebSearch() as search:
        found = findings(await tendril.ok("doctor", "--json", env=slack.env | {"TENDRIL_WEB_SEARCH_URL": search.url}))

    assert found["Web search"] == ("ok", "aws gave 1 result.")
    assert [check for check, (status, _) in found.items() if status != "ok"] in ([], ["Wall"])
    assert {"Bot token and scopes", "App token", "Model", "Data folder", "Deno", "Wall", "Search model"} < set(found)
    assert len(model.requests[0].tool_names) == 3
    assert slack.connects == 0


async def test_doctor_gives_each_failure_its_remedy(tendril, slack, model):
    model.script(fail("unknown_model"))
    slack.scopes.remove("files:write")
    tendril.data.mkdir()
    (tendril.data / "tendril.db").write_text("rubbish" * 100)

    ended = await tendril.run("doctor", env=slack.env | {"SLACK_APP_TOKEN": slack.workspace.bot_token})

    failed = "\n".join(line for line in ended.out.splitlines() if line.startswith("failed"))
    assert ended.code == 1
    for remedy in ("files:write", "connections:write", "TENDRIL_MODEL", "restore a backup"):
        assert remedy in failed
    assert "ran a script" in ended.out


async def test_doctor_reports_an_outage_a_missing_search_model_and_a_misspelt_setting(tendril, slack):
    slack.outage = True
    (empty := tendril.folder / "no-model").mkdir()

    env = slack.env | {"TENDRIL_EMBEDDING_MODEL": str(empty), "TENDRIL_ALOWED_HOSTS": "example.com"}

    found = findings(await tendril.run("doctor", "--json", env=env))

    assert "Cannot reach Slack" in found["App token"][1]
    assert "TENDRIL_MODEL_URL" in found["Model"][1]
    assert found["Search model"][0] == "warning"
    assert "Did you mean TENDRIL_ALLOWED_HOSTS?" in found["Setting names"][1]


async def test_an_env_file_from_windows_with_blank_values_is_read(tendril, model):
    model.script("Hello.")
    text = '\ufeffTENDRIL_MODEL = "from-the-file" # ours\r\nAWS_PROFILE=\r\nTENDRIL_DATA_DIR=overridden\r\n'
    (tendril.folder / ".env").write_bytes(text.encode())

    await tendril.ok("chat", "hello")

    assert model.requests[0].model == "from-the-file"
    assert tendril.data.exists()


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"# ours\n\n\nTENDRIL_ALLOWED_HOSTS: example.com\n", "Line 4 of .env"),
        (b'SLACK_BOT_TOKEN="xoxb-1\n', "Line 1 of .env"),
        (b"TENDRIL_TOOL_TIMEOUT=soon", "TENDRIL_TOOL_TIMEOUT"),
        ("TENDRIL_ADMINS=U1".encode("utf-16"), "UTF-8"),
    ],
)
async def test_a_bad_env_file_is_refused_with_its_cause(tendril, content, words):
    (tendril.folder / ".env").write_bytes(content)

    assert words in await tendril.refused("tools", "list")


async def test_manifest_variants(tendril):
    plain = yaml.safe_load((await tendril.ok("manifest")).out)
    hosted = yaml.safe_load((await tendril.ok("manifest", "--agent-view", "--url", "https://bot.example.com")).out)

    assert plain["settings"]["socket_mode_enabled"] and not hosted["settings"]["socket_mode_enabled"]
    assert hosted["settings"]["event_subscriptions"]["request_url"].startswith("https://bot.example.com")
    assert hosted["oauth_config"]["scopes"]["bot"] == bot_scopes(agent_view=True)
