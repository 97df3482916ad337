"""The least that answers a Slack message with Bolt and Strands, for benchmarks.baseline to measure Tendril against.

It has no tools, stores nothing, shows no progress, and forgets its threads when it stops.
"""

import asyncio
import os
from collections import defaultdict
from typing import Any

import aiohttp
from slack_bolt.adapter.socket_mode.aiohttp import AsyncSocketModeHandler
from slack_bolt.async_app import AsyncApp, AsyncSay
from slack_sdk.web.async_client import AsyncWebClient
from strands import Agent
from strands.models import BedrockModel


async def main() -> None:
    model = BedrockModel(endpoint_url=os.environ["TENDRIL_MODEL_URL"])
    agents: dict[str, Agent] = defaultdict(lambda: Agent(model, callback_handler=None))
    async with aiohttp.ClientSession() as http:
        app = AsyncApp(client=AsyncWebClient(os.environ["SLACK_BOT_TOKEN"], os.environ["SLACK_API_URL"], session=http))

        @app.event("message")
        async def answer(event: dict[str, Any], say: AsyncSay) -> None:
            thread = event.get("thread_ts", event["ts"])
            result = await agents[thread].invoke_async(event["text"])
            await say(markdown_text=str(result), thread_ts=thread)

        await AsyncSocketModeHandler(app, os.environ["SLACK_APP_TOKEN"]).start_async()


if __name__ == "__main__":
    asyncio.run(main())
