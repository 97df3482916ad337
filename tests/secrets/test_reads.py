"""What counts as a read. Whatever cannot be shown to be one is a write."""

import json

import pytest
from multidict import CIMultiDict
from yarl import URL

from tendril_bot.gateway.outgoing import Outgoing
from tendril_bot.secrets.authorizers import describe
from tendril_bot.secrets.reads import MAX_BODY_BYTES, is_plain_read, is_read
from tendril_bot.store.secrets import Policy
from tests.secrets.desk import HOLE, request

POLICY = Policy(reads=("POST /v2/logs/search", "POST /indexes/*/query", "POST /graphql"))
JSON = {"Content-Type": "application/json"}


def reads(line, body="", headers=JSON):
    method, _, path = line.partition(" ")
    outgoing = Outgoing(method, URL(f"https://api.test{path}", encoded=True), CIMultiDict(headers), body.encode())
    return is_read(outgoing, POLICY, by_nature=is_plain_read(outgoing))


def document(text, **fields):
    return json.dumps({"query": text} | fields)


def test_a_listed_method_and_path_is_a_read_and_nothing_like_it_is():
    for line in ("GET /anything", "POST /v2/logs/search", "POST /v2/logs/search/?page=2", "POST /indexes/a%2Db/query"):
        assert reads(line), line
    for line in (
        "DELETE /v2/logs/search",
        "POST /v2/logs",
        "POST /v2/logs/search/delete",
        "POST /v2/logs/search?_method=DELETE",
        "POST /indexes/a/delete/query",
        "POST /indexes/../query",
        "POST /indexes/a%2Fdelete%3F/query",
        "POST /indexes//query",
    ):
        assert not reads(line), line
    search = "POST /v2/logs/search"
    assert not reads(search, headers={"X-HTTP-Method-Override": "DELETE"})
    assert not reads(search, headers={"X-Original-URL": "/delete"})
    assert not reads(search, "a=1&%5Fmethod=DELETE")
    assert reads(search, "x" * MAX_BODY_BYTES)
    assert not reads(search, "x" * (MAX_BODY_BYTES + 1))


@pytest.mark.parametrize(
    ("expected", "body"),
    [
        (True, document("{ viewer { login } }")),
        (True, document('query Q($n: Int) { ...F } fragment F on Query { search(text: "mutation") }', variables={})),
        (True, document("# mutation\nquery mutation { mutation }")),
        (True, f"[{document('{ a }')}, {document('{ b }')}]"),
        (False, document("mutation { close }")),
        (False, document("query A { a } mutation B { b }", operationName="A")),
        (False, document("subscription { a }")),
        (False, f"[{document('{ a }')}, {document('mutation { b }')}]"),
        (False, '{"query": "mutation { b }", "query": "{ a }"}'),
        (False, document("{ a }", extensions={"persistedQuery": {"sha256Hash": "1"}})),
        (False, document("{ unclosed")),
        (False, document("{ a " * 5000 + "}" * 5000)),
        (False, "[]"),
        (False, ""),
    ],
    ids=lambda value: str(value)[:40],
)
def test_graphql_is_a_read_only_if_it_holds_nothing_but_queries(expected, body):
    assert reads("POST /graphql", body) == expected


def test_a_graphql_document_is_looked_for_wherever_a_server_would():
    assert reads("GET /graphql?query=%7Ba%7D")
    assert not reads("GET /graphql?query=mutation%7Ba%7D")
    assert not reads("POST /graphql?query=mutation%7Ba%7D", document("{ a }"))
    assert reads("POST /graphql", "{ a }", {"Content-Type": "application/graphql"})
    assert not reads("POST /graphql", document("{ a }"), {"Content-Type": "application/x-www-form-urlencoded"})


async def test_the_gateway_sends_a_tool_that_only_reads_nothing_else(desk, site):
    query = request(f"{site.url}/graphql", "POST", document("{ a }"), headers=JSON)
    mutation = query | {"body": document("mutation { b }")}
    search = request(f"{site.url}/v2/logs/search", "POST", "{}")
    await desk.set("dummy-value", site.host)
    assert [reply.status for reply in await desk.fetch(query, search)] == [0, 0]

    secret = await desk.set("dummy-value", site.host, policy=POLICY)
    replies = await desk.fetch(query, search, mutation)
    assert [reply.status for reply in replies] == [200, 200, 0]
    assert "POST /graphql (JSON with the query written out, and no mutation)" in replies[2].text
    assert len(site.seen) == 2
    assert (await desk.fetch(mutation, writes=True))[0].json["headers"]["authorization"] == f"Bearer {HOLE}"
    assert f"(token). Put {HOLE} in a header. Reads: GET and HEAD, POST /graphql" in describe(secret)
