"""Reaching other systems from Slack: the form's kinds and policies, asking for a secret, and Connect."""

import psycopg
import pytest

from tendril_bot.store.secrets import Policy
from tendril_bot.store.store import open_store
from tests.harness import build, execute, repeat_result
from tests.secrets.provider import CLIENT_SECRET, provider
from tests.slack.team import TOKEN, WITH_TOKEN, audit, card_in, files_holding, sent_out

__all__ = ["provider"]


async def form_of_kind(bot, user, kind, label):
    """Opens the form and chooses a kind, whose fields include `label`."""
    slack = bot.slack
    await slack.command(user, slack.general, "secrets")
    form = await slack.until(lambda: slack.modal(user))
    await slack.click(user, form, kind)
    await slack.until(lambda: label in form.shown)
    return form


async def save(bot, user, form, **values):
    ack = await bot.slack.submit(user, form, values)
    assert "errors" not in ack, ack
    bot.slack.close_modal(user)
    return str(ack)


async def stored(bot):
    async with open_store(bot.settings) as store:
        [secret] = await store.secrets.in_workspace(bot.slack.workspace)
        return secret


async def test_the_form_sets_a_kind_with_its_policy_and_edits_that_without_the_value(bot, slack):
    form = await form_of_kind(bot, slack.admin, "aws", "Role ARN")
    values = {"name": "AWS", "hosts": "ce.us-east-1.amazonaws.com", "scope": "shared", "value": TOKEN}
    assert list((await slack.submit(slack.admin, form, values))["errors"]) == ["option_access_key_id"]
    policy = {
        "open_reads": ["yes"],
        "reads": "post /a/*\nPOST /graphql",
        "channels": [slack.general],
        "users": [slack.alice],
        "approvers": [slack.bob],
    }
    await save(bot, slack.admin, form, option_access_key_id="DUMMYID", **policy)
    before = await stored(bot)
    assert (before.kind, before.options.access_key_id) == ("aws", "DUMMYID")
    assert before.policy == Policy(
        open_reads=True,
        reads=("POST /a/*", "POST /graphql"),
        channels=(slack.general,),
        users=(slack.alice,),
        approvers=(slack.bob,),
    )

    assert "shared:AWS" not in str((await slack.open_home(slack.alice)).blocks)
    form = await bot.open_modal(slack.admin, await slack.open_home(slack.admin), "shared:AWS")
    assert list((await slack.submit(slack.admin, form, {"hosts": "another.test"}))["errors"]) == ["value"]
    await save(bot, slack.admin, form, hosts=values["hosts"], users=[])
    after = await stored(bot)
    assert (after.options, after.policy) == (before.options, before.policy.model_copy(update={"users": ()}))
    assert TOKEN not in sent_out(bot)


async def test_a_member_asks_the_admins_with_one_button_and_hears_back(bot, slack, site):
    building = build("call_api", WITH_TOKEN, {"url": site.url}, secrets=["API_TOKEN"], hosts=[site.host])
    answer = await bot.ask(slack.alice, slack.general, "call it", building, "It needs a secret.")
    assert "I asked the admins for API_TOKEN" in (await bot.click_reply(slack.alice, answer, "Ask an admin")).shown
    assert "within the last day" in (await bot.click_reply(slack.alice, answer, "Ask an admin")).shown
    asking = await card_in(bot, slack.dm(slack.admin), None, button="Add API_TOKEN")
    assert f"Alice asks you to add a secret for the workspace: API_TOKEN (for {site.host})" in asking.shown

    form = await bot.open_modal(slack.admin, asking, "Add API_TOKEN")
    assert "serves the whole workspace" in await save(bot, slack.admin, form, value=TOKEN)
    await slack.until(
        lambda: any("has added API_TOKEN" in news.shown for news in slack.messages(slack.dm(slack.alice)))
    )
    assert len(slack.messages(slack.dm(slack.admin))) == 1


@pytest.mark.outside
async def test_connect_lets_the_waiting_request_go_on_and_comes_back_when_the_grant_ends(world, slack, model, provider):
    options = {"private_hosts": provider.host, "public_url": provider.bot_url, "port": provider.bot_port}
    bot = await world.spawn(log_level="debug", **options)
    await save(
        bot,
        slack.admin,
        await form_of_kind(bot, slack.admin, "oauth-user", "Authorization URL"),
        name="API_TOKEN",
        value=CLIENT_SECRET,
        hosts=provider.host,
        scope="shared",
        open_reads=["yes"],
        option_client_id="tendril",
        option_scope="openid",
        option_authorize_url=f"{provider.url}/auth",
        option_token_url=f"{provider.url}/token",
    )
    me = {"url": f"{provider.url}/api/me"}

    async def connect(user, answer, account):
        form = await bot.open_modal(user, answer, "Connect API_TOKEN")
        [link] = [control.element["url"] for control in form.controls if control.label == "Sign in"]
        code = await provider.code_for(link, account)
        assert "not the code" in str(await slack.submit(user, form, {"code": "0"}))
        return await save(bot, user, form, code=code)

    building = build("who", WITH_TOKEN, me, secrets=["API_TOKEN"], hosts=[provider.host])
    answer = await bot.ask(slack.alice, slack.general, "who am I?", building, "Connect, please.")
    assert "(oauth-user)" in model.requests[0].last_user_text
    assert "Add API_TOKEN" not in answer.buttons
    assert "carrying on" not in await connect(slack.bob, answer, "bob")

    model.script(execute("who", me), lambda request: f"Got: {request.last_user_text}")
    assert "carrying on" in await connect(slack.alice, answer, "her-account")
    # The channel is about to see what her own account gives.
    await slack.click(slack.alice, await card_in(bot, slack.general, answer.thread_ts), "Approve")
    assert "her-account" in (await slack.wait_for(slack.general, answer.thread_ts, "Got: ", timeout=30)).markdown

    await provider.control("revoke")
    dm = slack.dm(slack.alice)
    answer = await bot.ask(
        slack.alice, dm, f"and now, at {provider.url}?", execute("who", me), "Connect again, please."
    )
    model.script(execute("who", me), repeat_result)
    assert "carrying on" in await connect(slack.alice, answer, "alice-again")
    await slack.wait_for(dm, answer.thread_ts, "alice-again", timeout=30)

    form = await bot.open_modal(slack.alice, await slack.open_home(slack.alice), "choose_account")
    await slack.click(slack.alice, form, "Disconnect")
    await slack.until(lambda: "no longer hold your account" in form.shown)
    assert "Connect API_TOKEN" in (await bot.command_reply(slack.alice, f'run who {{"url": "{provider.url}"}}')).buttons

    assert len(await audit(bot, action="connected")) == 3
    for confidential in (CLIENT_SECRET, *await provider.seen("tokens")):
        assert confidential not in sent_out(bot)
        assert files_holding(bot, confidential) == []


@pytest.mark.outside
async def test_with_open_reads_a_question_to_a_database_takes_no_click(world, slack, model, postgres):
    url = postgres.new_database()
    with psycopg.connect(url) as connection:
        connection.execute("CREATE TABLE orders AS SELECT generate_series(1, 5000) AS id")
    bot = await world.start(private_hosts=f"127.0.0.1:{postgres.port}")
    form = await form_of_kind(bot, slack.admin, "postgres", "Connection URL")
    await save(bot, slack.admin, form, name="SALES", value=url, scope="shared", open_reads=["yes"])

    query = execute("sql.query", {"secret": "SALES", "sql": "SELECT id FROM orders ORDER BY id"})
    await bot.ask(slack.bob, slack.general, "list the orders", query, "Here they are.")
    assert "SALES for 127.0.0.1 (postgres). Give its name to sql.query" in model.requests[0].last_user_text
    assert '"row_count":5000' in model.requests[1].last_results[0]
    await slack.until(lambda: [file for file in slack.files.values() if file.content])
    assert [file.content.split()[-1] for file in slack.files.values()] == [b"5000"]
    assert url not in sent_out(bot)


async def test_the_form_sets_a_webhooks_key_and_adding_it_again_keeps_its_policy(bot, slack):
    for policy in ({"channels": [slack.general]}, {}):
        form = await form_of_kind(bot, slack.admin, "webhook", "Sender")
        saved = await save(bot, slack.admin, form, name="HOOK", option_scheme="stripe", value="dummy", **policy)
        assert "incoming stripe webhooks" in str(saved)
        assert (await stored(bot)).policy.channels == (slack.general,)
