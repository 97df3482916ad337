"""`web.search`: asks the search service that the operator has chosen."""

import asyncio
import html
import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from urllib.parse import quote

from tendril_bot.consent.addresses import plain_link
from tendril_bot.domain import Definition, Json, Refusal
from tendril_bot.domain.events import Cited
from tendril_bot.domain.text import compact, one_line, well_formed
from tendril_bot.domain.tools import taking
from tendril_bot.running.built_ins import BuiltIn
from tendril_bot.running.context import RunContext
from tendril_bot.settings import Settings

RESULTS = 8
# AWS's limit, and the tightest of the four.
MAX_QUERY_CHARS = 200
PASSAGE_CHARS = 1200
TIMEOUT_SECONDS = 20
AWS_TOOL = "web-search.v1"
AWS_REGION = "us-east-1"
OTHERS = (
    "set TENDRIL_WEB_SEARCH to brave or tavily with TENDRIL_WEB_SEARCH_KEY, or to searxng with TENDRIL_WEB_SEARCH_URL"
)
OFF = f"Web search is off. To turn it on, the operator can {OTHERS}, or to aws."

_PAGE = re.compile(r"https?://[\w.-]+(:\d+)?([/?#].*)?")
_EMPHASIS = re.compile(r"</?(?:strong|b|em)>")

SEARCH = Definition(
    "web.search",
    "Searches the public web. Returns [{title, url, text, date}]. Link the pages that your answer rests on.",
    triggers=(
        "search the web, google it or look it up online",
        "what happened or was announced or decided today, in the latest news",
        "who won, what is the score, the weather, the rate or the latest version now",
        "find current information about a company, person, product, price, law or event",
    ),
    hosts=(),
    parameters=taking(
        {"query": {"type": "string", "pattern": r"\S", "maxLength": MAX_QUERY_CHARS, "description": "A few words."}},
        "query",
    ),
)


class NotSetUp(Refusal):
    """Only the operator can cure it."""


@dataclass(frozen=True)
class Service:
    """How one service spells its results, and what cures its refusal."""

    text: str
    date: str
    remedy: str


_KEY = "check TENDRIL_WEB_SEARCH_KEY and that account's credit"
SERVICES = {
    "aws": Service(
        "text",
        "publishedAt",
        f"give its AWS credentials bedrock-agentcore:InvokeWebSearch on tool/{AWS_TOOL}, or {OTHERS}",
    ),
    "brave": Service("description", "page_age", _KEY),
    "tavily": Service("content", "published_date", _KEY),
    "searxng": Service("content", "publishedDate", "check TENDRIL_WEB_SEARCH_URL, and list json in its search.formats"),
}


class WebSearch:
    def __init__(self, settings: Settings) -> None:
        self.name = settings.web_search or ("aws" if settings.provider == "bedrock" else "none")
        self._url = (settings.web_search_url or "").rstrip("/")
        self._key = settings.web_search_key.get_secret_value() if settings.web_search_key else ""

    async def pages(self, query: str) -> list[Json]:
        if self.name == "none":
            raise NotSetUp(OFF)
        service = SERVICES[self.name]
        query = " ".join(well_formed(query).split())
        try:
            hits = await asyncio.to_thread(self._ask_aws, query) if self.name == "aws" else await self._ask(query)
            pages = [_page(hit, service) for hit in hits if _PAGE.fullmatch(hit.get("url") or "")]
        except (ValueError, LookupError, TypeError, AttributeError):
            raise self._refused("its answer holds no results") from None
        return pages[:RESULTS]

    async def _ask(self, query: str) -> list[Json]:
        # aiohttp is slow to import, and most commands do without it.
        import aiohttp

        if not (self._url if self.name == "searxng" else self._key):
            raise self._refused("a setting is missing")
        method, url, parts = self._request(query)
        try:
            # A redirect would take the key along.
            async with (
                aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(TIMEOUT_SECONDS), trust_env=True) as session,
                session.request(method, url, allow_redirects=False, **parts) as response,
            ):
                if response.status != 200:
                    raise self._failure(response.status)
                answer = await response.json(content_type=None)
        except (aiohttp.ClientError, TimeoutError):
            raise self._failure(None) from None
        if self.name == "brave":
            return list(answer.get("web", {}).get("results", []))
        if not answer["results"] and answer.get("unresponsive_engines"):
            raise self._failure(None)
        return list(answer["results"])

    def _request(self, query: str) -> tuple[str, str, dict[str, Any]]:
        if self.name == "brave":
            url = f"{self._url or 'https://api.search.brave.com'}/res/v1/web/search"
            return (
                "GET",
                url,
                {"params": {"q": query, "count": RESULTS}, "headers": {"X-Subscription-Token": self._key}},
            )
        url = f"{(self._url or 'https://api.tavily.com').removesuffix('/search')}/search"
        if self.name == "tavily":
            headers = {"Authorization": f"Bearer {self._key}"}
            return "POST", url, {"json": {"query": query, "max_results": RESULTS}, "headers": headers}
        return "GET", url, {"params": {"q": query, "format": "json"}}

    def _ask_aws(self, query: str) -> list[Json]:
        from botocore.exceptions import BotoCoreError, ClientError, ConnectionError, HTTPClientError

        try:
            answer = self._aws.invoke_web_search(webSearchId=AWS_TOOL, searchQuery=query, maxResults=RESULTS)
        except ClientError as error:
            raise self._failure(error.response["ResponseMetadata"]["HTTPStatusCode"]) from None
        except (ConnectionError, HTTPClientError):
            raise self._failure(None) from None
        except BotoCoreError as error:
            raise self._refused(one_line(str(error), 200)) from None
        return list(answer["results"])

    @cached_property
    def _aws(self) -> Any:
        import boto3
        from botocore.config import Config

        region = re.search(r"bedrock-agentcore\.([a-z0-9-]+)\.", self._url)
        return boto3.Session().client(
            "bedrock-agentcore",
            region_name=region[1] if region else AWS_REGION,
            endpoint_url=self._url or None,
            config=Config(connect_timeout=5, read_timeout=TIMEOUT_SECONDS, retries={"total_max_attempts": 1}),
        )

    def _failure(self, status: int | None) -> Refusal:
        if status is None or status == 429 or status >= 500:
            return Refusal(f"The web search at {self.name} is busy or unreachable. Try again soon.")
        return self._refused(f"HTTP {status}")

    def _refused(self, cause: str) -> NotSetUp:
        return NotSetUp(
            f"The web search at {self.name} failed ({cause}). The operator can {SERVICES[self.name].remedy}."
        )


def web_search_built_in(settings: Settings) -> BuiltIn:
    search = WebSearch(settings)

    async def run(args: Json, context: RunContext) -> str:
        try:
            pages = await search.pages(args["query"])
        except NotSetUp as refusal:
            context.notify(str(refusal))
            raise
        for page in pages:
            context.footnote(Cited(page["url"]))
        context.flow.saw((plain_link(page["url"]) for page in pages), is_public=True)
        return compact(pages)

    return BuiltIn(SEARCH, run)


def _page(hit: Json, service: Service) -> Json:
    return {
        "title": _plain(hit.get("title"), 200),
        # Whatever could end a link is escaped.
        "url": quote(hit["url"], safe="%/:?#[]@!$&'*+,;="),
        "text": _plain(hit.get(service.text), PASSAGE_CHARS),
        "date": str(hit.get(service.date) or "")[:32] or None,
    }


def _plain(text: str | None, limit: int) -> str:
    return one_line(html.unescape(_EMPHASIS.sub("", text or "")), limit)
