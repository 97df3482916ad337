"""The Slack stand-in, checked through the real slack_sdk and Bolt."""

import aiohttp
import pytest
from slack_bolt.adapter.socket_mode.async_handler import AsyncSocketModeHandler
from slack_bolt.async_app import AsyncApp
from slack_sdk.errors import SlackApiError
from slack_sdk.web.async_client import AsyncWebClient

from . import Slack
from .server import Server


def plain(text):
    return {"type": "plain_text", "text": text}


BUTTON = {"type": "button", "text": plain("Open"), "action_id": "open"}
FIELD = {"type": "plain_text_input", "action_id": "value", "initial_value": "Oslo"}
FORM = {
    "type": "modal",
    "callback_id": "form",
    "title": plain("Form"),
    "submit": plain("Go"),
    "blocks": [{"type": "input", "block_id": "city", "label": plain("City"), "element": FIELD}],
}


@pytest.fixture
async def slack():
    async with Slack() as slack:
        yield slack


@pytest.fixture
def client(slack):
    return AsyncWebClient(slack.workspace.bot_token, base_url=slack.api_url, retry_handlers=[])


@pytest.fixture
def app(slack, client):
    app = AsyncApp(client=client, signing_secret=slack.signing_secret)

    @app.event("app_mention")
    async def mentioned(event, say):
        await say("Hello", blocks=[{"type": "actions", "elements": [BUTTON]}], thread_ts=event["ts"])

    @app.event("message")
    async def ignored():
        pass

    @app.event("app_home_opened")
    async def home(event, client):
        await client.views_publish(user_id=event["user"], view={"type": "home", "blocks": [{"type": "divider"}]})

    @app.command("/tendril")
    async def command(ack, respond, command):
        await (ack("In the ack") if command["text"] else ack())
        if not command["text"]:
            await respond("By URL")

    @app.action("open")
    async def opened(ack, body, client):
        await ack()
        await client.views_open(trigger_id=body["trigger_id"], view=FORM)

    @app.view("form")
    async def submitted(ack, view):
        city = view["state"]["values"]["city"]["value"]["value"]
        await (ack(response_action="errors", errors={"city": "Too cold"}) if city == "Oslo" else ack())

    return app


@pytest.fixture
async def socket(slack, app):
    handler = AsyncSocketModeHandler(app, slack.app_token, ping_interval=0.2)
    await handler.connect_async()
    yield
    await handler.close_async()


async def play_story(slack):
    ts = await slack.mention(slack.alice, slack.general, "hi")
    await slack.click(slack.bob, await slack.wait_for(slack.general, ts, "Open"), "Open")
    form = await slack.until(lambda: slack.modal(slack.bob))
    assert (await slack.submit(slack.bob, form))["errors"] == {"city": "Too cold"}
    assert await slack.submit(slack.bob, form, {"city": "Rome"}) == {}
    assert slack.modal(slack.bob) is None
    assert (await slack.command(slack.alice, slack.general, "x")).shown == "In the ack"
    assert (await slack.command(slack.alice, slack.general)).shown == "By URL"
    assert (await slack.open_home(slack.alice)).shown == "---"
    assert slack.render(slack.general, ts) == "Alice:\n  @Tendril hi\n\nTendril:\n  [Open]"
    assert not slack.violations
    assert not slack.unacked


async def test_socket_mode(slack, socket):
    await play_story(slack)


async def test_http_delivery(slack, app):
    class Host(Server):
        def routes(self):
            return [aiohttp.web.post("/slack/events", app.server().handle_post_requests)]

    async with Host() as host:
        slack.request_url = f"{host.url}/slack/events"
        await play_story(slack)


async def test_reconnection_and_redelivery(slack, socket):
    await slack.connected()
    slack.go_silent()
    ts = await slack.mention(slack.alice, slack.general, "hi", wait=False)
    await slack.redeliver()
    await slack.wait_for(slack.general, ts, "Open")
    await slack.disconnect()
    await slack.connected()
    assert slack.connects >= 3


@pytest.mark.parametrize(
    "blocks",
    [
        [{"type": "divider"}] * 51,
        [{"type": "markdown", "text": "# a\nb\n" * 26}],
        [{"type": "markdown", "text": "a" * 12_001}],
        [{"type": "section", "text": plain("")}],
        [{"type": "actions", "elements": [BUTTON, BUTTON]}],
        [{"type": "plan", "title": "p", "tasks": [{"task_id": "1", "title": "t", "status": "completed"}]}],
    ],
)
async def test_bad_blocks_are_violations(slack, client, blocks):
    with pytest.raises(SlackApiError):
        await client.chat_postMessage(channel=slack.general, text="x", blocks=blocks)
    assert len(slack.violations) == 1


async def test_streams_join_pings_and_expire(slack, client):
    dm = slack.dm(slack.alice)
    root = await slack.say(slack.alice, dm, "hi", only="none")
    ts = (await client.chat_startStream(channel=dm, thread_ts=root, markdown_text="a <!chan"))["ts"]
    await client.chat_appendStream(channel=dm, ts=ts, markdown_text="nel> &lt;!here>")
    slack.expire_streams()
    with pytest.raises(SlackApiError, match="message_not_in_streaming_state"):
        await client.chat_stopStream(channel=dm, ts=ts)
    assert slack.pings == ["<!channel>"]
    assert slack.replies(dm, root)[0].shown == "a @channel <!here>"
    page = await client.conversations_replies(channel=dm, ts=root, oldest=ts)
    assert [message["ts"] for message in page["messages"]] == [root]


async def test_rate_limits_and_faults(slack, client):
    slack.inject("chat.postMessage", drop="after")
    with pytest.raises(aiohttp.ClientError):
        await client.chat_postMessage(channel=slack.alice, text="https://x.test")
    assert len(slack.messages(slack.dm(slack.alice))) == 1
    assert slack.unfurls == ["https://x.test"]
    with pytest.raises(SlackApiError) as refusal:
        for _ in range(30):
            await client.chat_postMessage(channel=slack.general, text="x")
    assert (refusal.value.response.status_code, refusal.value.response.headers["Retry-After"]) == (429, "1")
    assert not slack.violations


async def test_files(slack, client):
    ts = await slack.say(slack.alice, slack.general, "", files={"a.png": b"data"}, only="none")
    await client.files_upload_v2(channel=slack.general, thread_ts=ts, filename="b.txt", content="out")
    shared, uploaded = (message.files[0] for message in slack.thread(slack.general, ts))
    assert uploaded.content == b"out"
    url = (await client.files_info(file=shared.id))["file"]["url_private_download"]
    for start in (b"data", b"<!DOCTYPE"):
        async with aiohttp.request("GET", url, headers={"Authorization": f"Bearer {client.token}"}) as response:
            assert (await response.read()).startswith(start)
        slack.scopes.discard("files:read")


async def test_workspaces_are_separate(slack):
    other = slack.add_workspace("Other Co")
    client = AsyncWebClient(base_url=slack.api_url)
    code = slack.oauth_code(other)
    grant = await client.oauth_v2_access(client_id=slack.client_id, client_secret=slack.client_secret, code=code)
    client.token = grant["access_token"]
    assert (await client.auth_test())["team_id"] == other
    with pytest.raises(SlackApiError, match="channel_not_found"):
        await client.chat_postMessage(channel=slack.general, text="x")


async def test_edits_streams_and_native_stop(slack, client):
    slack.agent = True
    dm = slack.dm(slack.alice)
    root = await slack.say(slack.alice, dm, "hi", only="none")
    await slack.edit(dm, root, "hey", wait=False)
    ts = (await client.chat_postMessage(channel=dm, thread_ts=root, text="x"))["ts"]
    output = {"type": "rich_text_section", "elements": [{"type": "text", "text": "out"}]}
    task = {"task_id": "1", "title": "ran", "status": "complete", "output": {"type": "rich_text", "elements": [output]}}
    await client.chat_update(channel=dm, ts=ts, text="y", blocks=[{"type": "plan", "title": "Steps", "tasks": [task]}])
    chunks = [{"type": "markdown_text", "text": "answer"}]
    ts = (await client.chat_startStream(channel=dm, thread_ts=root, chunks=chunks))["ts"]
    await client.chat_stopStream(channel=dm, ts=ts, blocks=[{"type": "context", "elements": [plain("receipt")]}])
    assert [message.shown for message in slack.thread(dm, root)] == ["hey", "Steps\n✓ ran\n    out", "answer\nreceipt"]
    await client.chat_delete(channel=dm, ts=ts)
    await client.agents_sessions_setStatus(channel_id=dm, thread_ts=root, status="processing")
    await slack.native_stop(slack.alice, dm, root, wait=False)
    assert slack.envelopes[-1].payload["event"]["type"] == "agent_session_stopped"
    assert len(slack.thread(dm, root)) == 2


async def test_look_ups_and_replacing_a_private_reply(slack, client):
    assert (await client.users_info(user=slack.guest))["user"]["is_restricted"]
    assert (await client.conversations_info(channel=slack.private))["channel"]["is_private"]
    blocks = [{"type": "actions", "elements": [BUTTON]}]
    await client.chat_postEphemeral(channel=slack.general, user=slack.bob, text="x", blocks=blocks)
    await slack.click(slack.bob, slack.ephemerals(slack.bob)[0], "open", wait=False)
    url = slack.envelopes[-1].payload["response_url"]
    for status in [200] * 5 + [400]:
        async with aiohttp.request("POST", url, json={"text": "Done", "replace_original": True}) as response:
            assert response.status == status
    assert [message.shown for message in slack.ephemerals(slack.bob)] == ["Done"]


async def test_typing_into_home(slack, client):
    blocks = [FORM["blocks"][0] | {"dispatch_action": True}]
    view = (await client.views_publish(user_id=slack.bob, view={"type": "home", "blocks": blocks}))["view"]
    await slack.type(slack.bob, slack.home(slack.bob), "City", "Rome", wait=False)
    assert slack.envelopes[-1].payload["actions"][0]["value"] == "Rome"
    await client.views_update(view_id=view["id"], view={"type": "home", "blocks": [{"type": "divider"}]})
    assert slack.home(slack.bob).shown == "---"
