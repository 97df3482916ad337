"""The four web search services, as their references describe them."""

from aiohttp import web

from .server import Server

KEY = "search-key"


class WebSearch(Server):
    """Answers every query with `pages`, each a title, an address and a passage."""

    def __init__(self):
        self.pages = [("Rates held", "https://bank.example/news", "The rate stays at 2%.")]
        self.queries = []
        self.is_allowed = True
        self.is_busy = False

    def routes(self):
        return [
            web.post("/web-search/web-search.v1/invoke", self._aws),
            web.get("/res/v1/web/search", self._brave),
            web.post("/search", self._tavily),
            web.get("/search", self._searxng),
        ]

    def _results(self, query, text, **more):
        if self.is_busy:
            raise web.HTTPTooManyRequests(text="{}", headers={"x-amzn-ErrorType": "ThrottlingException"})
        self.queries.append(query)
        return [{"title": title, "url": url, text: passage, **more} for title, url, passage in self.pages]

    async def _aws(self, http):
        body = await http.json()
        if not (self.is_allowed and "/us-east-1/bedrock-agentcore/aws4_request" in http.headers["Authorization"]):
            denied = {"x-amzn-ErrorType": "AccessDeniedException"}
            return web.json_response({"message": "Not authorized."}, status=403, headers=denied)
        if not (0 < len(body["searchQuery"]) <= 200 and 0 < body.get("maxResults", 25) <= 25):
            return web.json_response({}, status=400, headers={"x-amzn-ErrorType": "ValidationException"})
        results = self._results(body["searchQuery"], "text", publishedAt="2026-12-17T12:00:00Z")
        return web.json_response({"results": [*results, {"text": "A result need have no address."}]})

    async def _brave(self, http):
        if not self.is_allowed or http.headers.get("X-Subscription-Token") != KEY or int(http.query["count"]) > 20:
            return web.json_response({"error": {"code": "SUBSCRIPTION_TOKEN_INVALID"}}, status=422)
        results = self._results(http.query["q"], "description", page_age="2026-12-17T12:00:00")
        return web.json_response({"type": "search"} | ({"web": {"results": results}} if results else {}))

    async def _tavily(self, http):
        if not self.is_allowed or http.headers.get("Authorization") != f"Bearer {KEY}":
            return web.json_response({"detail": {"error": "Unauthorized"}}, status=401)
        return web.json_response({"results": self._results((await http.json())["query"], "content")})

    async def _searxng(self, http):
        if http.query.get("format") != "json":
            return web.Response(text="<html></html>", content_type="text/html")
        if not self.is_allowed:
            raise web.HTTPForbidden
        return web.json_response({"results": self._results(http.query["q"], "content"), "unresponsive_engines": []})
