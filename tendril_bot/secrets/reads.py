"""Judges whether a request only reads. Whatever cannot be shown to be a read is a write."""

import json
import re
from fnmatch import fnmatchcase
from typing import Any
from urllib.parse import unquote

from tendril_bot.gateway.outgoing import READ_METHODS, Outgoing
from tendril_bot.store.secrets import Policy

# A larger body is not searched for what would make it a write, so it counts as one.
MAX_BODY_BYTES = 100_000

_PATH_OVERRIDES = ("x-original-url", "x-rewrite-url")
# Servers and proxies disagree on where a path with one of these leads.
_AMBIGUOUS = re.compile(r"[/\\;%?#\x00-\x20\x7f]|^\.+$")
_GRAPHQL_PATH = re.compile(r"graphql(\.json)?/*(;.*)?$", re.IGNORECASE)
_BODY_ESCAPE = re.compile(rb"%([0-7][\da-fA-F])|\\u00([0-7][\da-fA-F])")
_METHOD_FIELD = re.compile(rb"""(^|[&;"'])\s*[_.]method["'=\[]""")

# Any other field may name a stored document, which cannot be seen from here.
_FIELDS = {"query", "variables", "operationName"}
_CONTENT_TYPE = re.compile(r"""(application/json|application/graphql|text/plain)\s*(;\s*charset="?utf-8"?)?""")


def is_read(request: Outgoing, policy: Policy, by_nature: bool) -> bool:
    """`by_nature` says whether the secret's kind takes it for a read, as most do a GET."""
    if request.overrides_method:
        return False
    if not by_nature and not _is_listed(request, policy.reads):
        return False
    # Some GraphQL servers run a mutation that comes with GET. A secret with no policy has always let that pass.
    if policy != Policy() and _GRAPHQL_PATH.search(request.url.path):
        return only_queries(request)
    return True


def is_plain_read(request: Outgoing) -> bool:
    return request.method in READ_METHODS


def plain_segments(raw_path: str) -> list[str] | None:
    """Gives a path's decoded segments, unless a server might take it for another path."""
    segments = [unquote(segment) for segment in raw_path.removesuffix("/").split("/")[1:]]
    if any(not segment or _AMBIGUOUS.search(segment) for segment in segments):
        return None
    return segments


def _is_listed(request: Outgoing, rules: tuple[str, ...]) -> bool:
    segments = plain_segments(request.url.raw_path)
    if segments is None or len(request.body) > MAX_BODY_BYTES:
        return False
    if not any(_matches(rule, request.method, segments) for rule in rules):
        return False
    if any(name.lower().replace("_", "-") in _PATH_OVERRIDES for name in request.headers):
        return False
    return "content-encoding" not in request.headers and not _has_method_field(request.body)


def _matches(rule: str, method: str, segments: list[str]) -> bool:
    """A `*` never crosses a slash, so /items/*/search does not match /items/1/delete/search."""
    wanted_method, _, path = rule.partition(" ")
    patterns = [unquote(pattern) for pattern in path.removesuffix("/").split("/")[1:]]
    if wanted_method not in ("*", method) or len(patterns) != len(segments):
        return False
    return all(
        fnmatchcase(segment, re.sub(r"[\[?]", r"[\g<0>]", pattern))
        for segment, pattern in zip(segments, patterns, strict=True)
    )


def _has_method_field(body: bytes) -> bool:
    """Rails and Laravel take a POST for whatever method its `_method` field names."""
    plain = _BODY_ESCAPE.sub(lambda match: bytes([int(match[1] or match[2], 16)]), body)
    return _METHOD_FIELD.search(plain) is not None


def only_queries(request: Outgoing) -> bool:
    if len(request.body) > MAX_BODY_BYTES or ";" in request.url.raw_query_string:
        return False
    try:
        documents = _in_url(request) + _in_body(request)
        if not documents:
            return request.method in READ_METHODS
        return all(_is_query(document) for document in documents)
    except (ValueError, RecursionError):
        return False


def _in_url(request: Outgoing) -> list[str]:
    if not request.url.query:
        return []
    return [_document(_without_repeats(list(request.url.query.items())))]


def _in_body(request: Outgoing) -> list[str]:
    if not request.body:
        return []
    content_type = _CONTENT_TYPE.fullmatch(",".join(request.headers.getall("content-type", ())).lower())
    if content_type is None:
        raise ValueError("A server might read this body as a form.")
    text = request.body.decode()
    if content_type[1] == "application/graphql":
        return [text]
    parsed = json.loads(text, object_pairs_hook=_without_repeats)
    batch = parsed if isinstance(parsed, list) else [parsed]
    return [_document(fields) for fields in batch]


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) != len(pairs):
        raise ValueError("Servers disagree on which of two equal names counts.")
    return fields


def _document(fields: object) -> str:
    if not isinstance(fields, dict) or not fields.keys() <= _FIELDS or not isinstance(fields.get("query"), str):
        raise ValueError("The document is not, or not only, in the request.")
    return str(fields["query"])


def _is_query(document: str) -> bool:
    # It is slow to import, and most commands judge no request.
    from graphql import FragmentDefinitionNode, GraphQLError, OperationDefinitionNode, OperationType, parse

    # Parsers disagree on whether these end a comment.
    if re.search("\r(?!\n)|[\x00-\x08\x0b\x0c\x0e-\x1f\x85\u2028\u2029]", document):
        return False
    try:
        definitions = parse(document, no_location=True).definitions
    except GraphQLError:
        return False
    for definition in definitions:
        is_query = isinstance(definition, OperationDefinitionNode) and definition.operation == OperationType.QUERY
        if not is_query and not isinstance(definition, FragmentDefinitionNode):
            return False
    return True
