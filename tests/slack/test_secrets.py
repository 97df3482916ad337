"""Secrets that code can use and never read."""

import stat

from cryptography.fernet import Fernet

from tests.harness import build, execute, repeat_result
from tests.slack.team import (
    TOKEN,
    WITH_TOKEN,
    add_secret,
    ask_for_card,
    audit,
    card_in,
    files_holding,
    press_in_home,
    said,
    sent_out,
    use,
)


def build_api(url, code=WITH_TOKEN, **definition):
    return build("call_api", code, {"url": url}, secrets=["API_TOKEN"], **definition)


async def approved(bot, asker, decider, channel, building):
    card = await ask_for_card(bot, asker, channel, building)
    bot.model.script(lambda request: f"Got: {request.last_user_text}")
    await bot.slack.click(decider, card, "Approve")
    return await bot.slack.wait_for(channel, card.thread_ts, "Got: ", timeout=30)


async def test_a_secret_reaches_its_host_and_nothing_else(world, slack, model, site):
    bot = await world.spawn(log_level="debug")
    assert "Saved API_TOKEN" in str(await add_secret(bot, slack.admin, "shared"))
    keeps = f"{WITH_TOKEN}\nconst seen = await (await fetch(args.url, {{ headers }})).text();"
    keeps += "await state.set('seen', seen); await Deno.writeTextFile('out/seen.txt', seen);"
    answer = await approved(bot, slack.bob, slack.admin, slack.general, build_api(f"{site.url}/echo", keeps))
    assert site.hits[0][2]["Authorization"] == f"Bearer {TOKEN}"
    assert "Bearer" in answer.markdown
    assert f"API_TOKEN for {site.host}" in model.requests[0].last_user_text
    assert "API_TOKEN" in (await slack.open_home(slack.admin)).shown
    await slack.until(lambda: slack.files)
    assert (await audit(bot, action="ran"))[0]["secrets"] == ["API_TOKEN"]
    assert TOKEN not in sent_out(bot) + str([each.content for each in slack.files.values()])
    assert files_holding(bot, TOKEN) == []
    assert "bot.log" in files_holding(bot, "turn ended")
    if bot.settings.database_url is None:
        assert stat.S_IMODE((bot.settings.data_dir / "secret.key").stat().st_mode) == 0o600


async def test_the_form_names_each_fault_and_chat_takes_no_value(bot, slack):
    for field, value in (("name", "my token"), ("hosts", "*"), ("hosts", ", "), ("value", " ")):
        ack = await add_secret(bot, slack.alice, "mine", **{field: value})
        assert list(ack["errors"]) == [field]
    replies = await slack.command(slack.alice, slack.general, f"secrets set API_TOKEN {TOKEN}")
    await slack.until(lambda: "never in chat" in replies.shown)
    assert TOKEN not in sent_out(bot)
    assert "The whole workspace" not in [each.label for each in slack.modal(slack.alice).controls]
    assert await audit(bot) == []


async def test_an_admin_who_was_demoted_with_the_form_open_is_refused(world, slack):
    bot = await world.start(admins=slack.bob)
    await slack.command(slack.bob, slack.general, "secrets")
    await bot.restart(admins="")
    values = {"name": "A", "value": TOKEN, "hosts": "api.test", "scope": "shared"}
    assert "Only an admin" in str(await slack.submit(slack.bob, slack.modal(slack.bob), values))


async def test_a_persons_secret_serves_only_their_dms_and_comes_first_there(bot, slack, model, site):
    await add_secret(bot, slack.alice, "mine", value="dummy-of-alice")
    dm = slack.dm(slack.alice)
    for user, channel in ((slack.bob, slack.general), (slack.bob, slack.dm(slack.bob))):
        answer = await bot.ask(user, channel, "call", build_api(site.url), repeat_result)
        assert "not set here" in answer.markdown
        assert "<secrets>" not in model.requests[-2].last_user_text
    await add_secret(bot, slack.admin, "shared")
    card = await ask_for_card(bot, slack.alice, dm, build_api(site.url))
    home = await slack.open_home(slack.admin)
    assert "Waiting for you" not in home.shown and "your DMs" not in home.shown
    model.script("Called.")
    await slack.click(slack.alice, card, "Approve")
    await slack.wait_for(dm, card.thread_ts, "Called.")
    assert [hit[2]["Authorization"] for hit in site.hits] == ["Bearer dummy-of-alice"]


async def test_a_missing_secret_gets_a_button_and_retry_carries_on(bot, slack, model, site):
    building = build_api(f"{site.url}/a", hosts=[site.host])
    answer = await bot.ask(slack.alice, slack.general, "call it", building, "Add it, please.")
    assert "only on your own requests" in (await bot.open_modal(slack.alice, answer, "Add API_TOKEN")).shown
    form = await bot.open_modal(slack.admin, answer, "Add API_TOKEN")
    assert f"for {site.host}. It serves the whole workspace" in str(
        await slack.submit(slack.admin, form, {"value": TOKEN})
    )
    await slack.until(lambda: slack.home(slack.admin) and "API_TOKEN" in slack.home(slack.admin).shown)
    model.script(execute("call_api", {"url": f"{site.url}/a"}), "Called.")
    await slack.click(slack.alice, answer, "Retry")
    await slack.click(slack.admin, await card_in(bot, slack.general, answer.thread_ts), "Approve")
    await slack.wait_for(slack.general, answer.thread_ts, "Called.")
    assert len(site.hits) == 1


async def test_what_an_approval_covers(bot, slack, site):
    await add_secret(bot, slack.admin, "shared")
    await approved(bot, slack.bob, slack.admin, slack.general, build_api(site.url))
    run = f'run call_api {{"url": "{site.url}/b"}}'
    assert "only with GET and HEAD" in await use(
        bot, slack.bob, slack.random, "call_api", {"url": site.url, "method": "POST"}
    )

    await add_secret(bot, slack.admin, "shared", value="dummy-rotated")
    assert "page /b" in await said(bot, slack.alice, run)
    assert site.hits[-1][2]["Authorization"] == "Bearer dummy-rotated"

    await ask_for_card(bot, slack.bob, slack.general, build_api(site.url, hosts=[site.host]))
    await add_secret(bot, slack.admin, "shared", hosts=f"{site.host}, more.test")
    assert "wants to use a secret" in await said(bot, slack.alice, run)

    assert "Remove" not in (await slack.open_home(slack.alice)).buttons
    await slack.open_home(slack.admin)
    await press_in_home(bot, slack.admin, "remove_secret", "Removed the secret API_TOKEN")
    assert "Add API_TOKEN" in (await bot.command_reply(slack.alice, run)).buttons
    assert len(site.hits) == 2


async def test_the_key_may_come_from_a_setting_and_a_wrong_one_is_explained(world, slack, site):
    bot = await world.start(secret_key=Fernet.generate_key().decode())
    await add_secret(bot, slack.admin, "shared")
    await approved(bot, slack.admin, slack.admin, slack.general, build_api(site.url))
    assert not (bot.settings.data_dir / "secret.key").exists()
    await bot.restart(secret_key=Fernet.generate_key().decode())
    assert "encrypted with another key" in await said(bot, slack.bob, f'run call_api {{"url": "{site.url}"}}')


async def test_a_secret_goes_in_a_query_only_where_the_form_allowed_it(bot, slack, site):
    building = build_api(
        f"{site.url}/a", "console.log(await (await fetch(args.url + '?k={{secret:API_TOKEN}}')).text())"
    )
    for ticked, expected in (([], "may not go in a URL"), (["yes"], "page /a")):
        await add_secret(bot, slack.admin, "shared", in_query=ticked)
        assert expected in (await approved(bot, slack.admin, slack.admin, slack.general, building)).markdown


async def test_the_operators_secret_is_decided_by_admins(world, slack, model, site):
    bot = await world.start(admins=slack.bob)
    words = ("secrets", "set", "API_TOKEN", "--host", site.host, "--workspace", slack.workspace)
    setting = await bot.command(*words, stdin=-1)
    await setting.communicate(TOKEN.encode())
    dm = slack.dm(slack.alice)
    card = await card_in(bot, dm, (await bot.ask(slack.alice, dm, site.url, build_api(site.url))).thread_ts)
    assert "approval by an admin" in card.shown
    await card_in(bot, slack.dm(slack.bob), None)
    review = await bot.open_modal(slack.admin, await slack.open_home(slack.admin), "Review")
    assert WITH_TOKEN in (await bot.open_modal(slack.admin, review, "View code")).shown
    slack.close_modal(slack.admin)
    model.script("Called.")
    await slack.click(slack.admin, review, "Approve")
    await slack.wait_for(dm, card.thread_ts, "Called.")
    assert site.hits[0][2]["Authorization"] == f"Bearer {TOKEN}"
