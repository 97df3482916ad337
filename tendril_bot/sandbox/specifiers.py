"""Finds the packages that code imports, and holds each to a known shape and to the operator's list."""

import re
from collections.abc import Iterator
from fnmatch import fnmatchcase

from tendril_bot.domain import Refusal
from tendril_bot.settings import Settings

_NAME = r"(?P<name>(?:@[A-Za-z0-9][\w.-]*/)?[A-Za-z0-9][\w.-]*)"
_VERSION = r"(?:@[\w.^~*<>=+-]+)?"
_SUBPATH = r"(?:/[\w@+-][\w.@+-]*)*/?"
_OPTION = r"(?:bundle|bundle-deps|standalone|dev|no-dts|no-check|target|exports|deps)(?:=[\w.,@/^~-]+)?"
_FORMS = (
    re.compile(rf"(?:npm|jsr):/?{_NAME}{_VERSION}{_SUBPATH}", re.ASCII),
    # The gh/ and pr/ paths serve repositories, not published packages.
    re.compile(
        rf"https://esm\.sh/(?:v\d+/|stable/|jsr/)?+(?!(?:gh|pr|pkg\.pr\.new|jsr|https?)/)"
        rf"{_NAME}{_VERSION}{_SUBPATH}(?:\?{_OPTION}(?:&{_OPTION})*)?",
        re.ASCII,
    ),
)
_REMOTE = re.compile(r"(npm|jsr|https?):", re.IGNORECASE)
_LONGEST = 160


def find_packages(code: str, settings: Settings) -> list[str]:
    """The specifiers to fetch. Any other import is left for Deno to allow or refuse when it links the code."""
    found: dict[str, None] = {}
    if "import" not in code and "export" not in code:
        return []
    for specifier, line in _imports(code):
        if _REMOTE.match(specifier):
            try:
                require_allowed(specifier, settings)
            except Refusal as refusal:
                raise Refusal(f"Line {line}: {refusal}") from None
            found[specifier] = None
    if len(found) > settings.max_imports:
        raise Refusal(f"A tool may import {settings.max_imports} packages at most (TENDRIL_MAX_IMPORTS). Use fewer.")
    return sorted(found)


def require_allowed(specifier: str, settings: Settings) -> None:
    if settings.packages == ("none",):
        raise Refusal(
            "Packages are turned off here (TENDRIL_PACKAGES). Use Deno's own APIs and the node: modules instead."
        )
    match = len(specifier) <= _LONGEST and next(filter(None, (form.fullmatch(specifier) for form in _FORMS)), None)
    if not match:
        raise Refusal(
            f"Cannot import {specifier[:_LONGEST]!r}. "
            'Write "npm:name@version", "jsr:@scope/name@version" or "https://esm.sh/name@version".'
        )
    if not any(fnmatchcase(match["name"], pattern) for pattern in settings.packages):
        allowed = ", ".join(settings.packages)
        raise Refusal(f"The package {match['name']} is not allowed here (TENDRIL_PACKAGES). Allowed: {allowed}.")


def _imports(code: str) -> Iterator[tuple[str, int]]:
    """A real parser, so that an import in a comment or a string is not fetched."""
    import tree_sitter_typescript
    from tree_sitter import Language, Parser

    source = code.encode(errors="replace")
    tree = Parser(Language(tree_sitter_typescript.language_typescript())).parse(source)
    pending = [tree.root_node]
    while pending:
        node = pending.pop()
        pending.extend(reversed(node.named_children))
        literal = None
        if node.type in ("import_statement", "export_statement"):
            if all(child.type != "type" for child in node.children):
                literal = node.child_by_field_name("source")
        elif node.type == "call_expression" and node.children[0].text in (b"import", b"import.meta.resolve"):
            arguments = node.children[-1].named_children
            literal = next((each for each in arguments if each.type != "comment"), None)
        if literal is not None and literal.type in ("string", "template_string"):
            text = source[literal.start_byte + 1 : literal.end_byte - 1].decode(errors="replace")
            if "${" not in text:
                yield text, source.count(b"\n", 0, literal.start_byte) + 1
