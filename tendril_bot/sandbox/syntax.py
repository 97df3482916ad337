"""What the host reads from a tool's code: the packages that it imports, and whether it only waits to be called."""

import re
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

from tendril_bot.domain import Refusal
from tendril_bot.settings import Settings

if TYPE_CHECKING:
    from tree_sitter import Node


# Good code of the greatest allowed size takes a small part of this.
_MOST_CPU_SECONDS = 3
_PIECE = 256

_ENTRY_NAMES = (b"main", b"run", b"handler", b"execute")
_FUNCTION_DECLARATIONS = ("function_declaration", "generator_function_declaration")
_FUNCTION_VALUES = ("function_expression", "arrow_function", "generator_function")
_FUNCTIONS = (*_FUNCTION_DECLARATIONS, *_FUNCTION_VALUES, "method_definition")
_PASSIVE_STATEMENTS = ("import_statement", "export_statement", "empty_statement")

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
_RESOLVE = b"import.meta.resolve"


def parse(source: bytes) -> "Node":
    """Returns the tree. The parser is quadratic on some broken code, so it is refused if it takes too long."""
    # Imported here, because most commands never parse any code.
    import tree_sitter_typescript
    from tree_sitter import Language, Parser

    deadline = time.thread_time() + _MOST_CPU_SECONDS

    def is_late(*_: object) -> bool:
        return time.thread_time() > deadline

    def read(offset: int, _: object) -> bytes:
        # The parser holds the interpreter's lock, so each small piece is also a chance for other threads to run.
        return source[offset : offset + _PIECE]

    parser = Parser(Language(tree_sitter_typescript.language_typescript()))
    try:
        return parser.parse(read, progress_callback=is_late).root_node
    except ValueError:
        raise Refusal("The code is too broken to parse. Look for an unclosed comment, string or bracket.") from None


def walk(root: "Node", skipped: tuple[str, ...] = ()) -> Iterator["Node"]:
    """Yields the nodes in the order of the source, without entering those of a skipped type."""
    pending = [root]
    while pending:
        node = pending.pop()
        yield node
        if node.type not in skipped:
            pending.extend(reversed(node.named_children))


@dataclass(frozen=True)
class UnusedEntry:
    line: int
    # Whether the rest of the code only declares things, so that a run could not do anything.
    is_inert: bool

    def __str__(self) -> str:
        return (
            f"Line {self.line}: nothing calls or prints this, so the tool gives no result. A tool is a script that "
            "runs from top to bottom, and its exports are ignored. Read the global `args` and print the result, "
            "such as with `console.log(JSON.stringify(await main(args)))`."
        )


def find_unused_entry(code: str) -> UnusedEntry | None:
    if not any(word in code for word in ("export", *(name.decode() for name in _ENTRY_NAMES))):
        return None
    try:
        root = parse(code.encode(errors="replace"))
    except Refusal:
        return None
    if root.has_error:
        return None
    statements = root.named_children
    names = (node for node in walk(root) if node.type in ("identifier", "shorthand_property_identifier"))
    uses = Counter(node.text for node in names)
    exported = [name for statement in statements for name in _exported_names(statement)]
    uses.subtract(exported)
    for statement in statements:
        if _is_unused_entry(statement, uses, set(exported)):
            return UnusedEntry(line=statement.start_point.row + 1, is_inert=not any(map(_acts, statements)))
    return None


def _is_unused_entry(statement: "Node", uses: Counter[bytes | None], exported: set[bytes | None]) -> bool:
    is_export = statement.type == "export_statement"
    if is_export and (value := statement.child_by_field_name("value")):
        # A name's one use is its declaration.
        return value.type != "identifier" or uses[value.text] <= 1
    declaration = statement.child_by_field_name("declaration") or statement
    return any(
        uses[name] == 1 and (is_export or name in exported or name in _ENTRY_NAMES)
        for name in _function_names(declaration)
    )


def _exported_names(statement: "Node") -> list[bytes | None]:
    """Returns the names in `export default name` and `export { name }`."""
    if statement.type != "export_statement":
        return []
    children = (child for child in statement.named_children if child.type in ("identifier", "export_clause"))
    return [node.text for child in children for node in walk(child) if node.type == "identifier"]


def _function_names(declaration: "Node") -> Iterator[bytes | None]:
    for node in (declaration, *declaration.named_children):
        name = node.child_by_field_name("name")
        value = node.child_by_field_name("value")
        is_variable = node.type == "variable_declarator" and value is not None and value.type in _FUNCTION_VALUES
        if name is not None and (is_variable or (node is declaration and node.type in _FUNCTION_DECLARATIONS)):
            yield name.text


def _acts(statement: "Node") -> bool:
    """Says whether a top-level statement may do something, rather than only declare."""
    if statement.type.endswith("_statement") and statement.type not in _PASSIVE_STATEMENTS:
        return True
    return any(node.type in ("await_expression", "call_expression") for node in walk(statement, skipped=_FUNCTIONS))


def find_packages(code: str, settings: Settings) -> list[str]:
    """Returns the specifiers to fetch. Deno allows or refuses any other import when it links the code."""
    found: dict[str, None] = {}
    for specifier, line in _remote_imports(code):
        try:
            require_allowed(specifier, settings)
        except Refusal as refusal:
            raise Refusal(f"Line {line}: {refusal}") from None
        found[specifier] = None
    if len(found) > settings.max_imports:
        raise Refusal(f"A tool may import {settings.max_imports} packages at most (TENDRIL_MAX_IMPORTS). Use fewer.")
    return sorted(found)


def package_names(code: str) -> list[str]:
    """Returns what fetching the code's packages would tell the outside. esm.sh gets the whole address."""
    return [match["name"] if (match := _FORMS[0].fullmatch(each)) else each for each, _ in _remote_imports(code)]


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


def _remote_imports(code: str) -> Iterator[tuple[str, int]]:
    """Yields each specifier with its line. A real parser finds them, so one in a comment or a string is left out."""
    if "import" not in code and "export" not in code:
        return
    source = code.encode(errors="replace")
    for node in walk(parse(source)):
        literal = _specifier_of(node)
        if literal is None or literal.type not in ("string", "template_string"):
            continue
        if all(child.type != "template_substitution" for child in literal.named_children):
            specifier = source[literal.start_byte + 1 : literal.end_byte - 1].decode(errors="replace")
            if _REMOTE.match(specifier):
                yield specifier, literal.start_point.row + 1


def _specifier_of(node: "Node") -> "Node | None":
    if node.type in ("import_statement", "export_statement"):
        only_types = any(child.type == "type" for child in node.children)
        return None if only_types else node.child_by_field_name("source")
    if node.type == "call_expression":
        function = node.children[0]
        # In a chain of calls, the function is all of the chain so far. Reading each would take quadratic time.
        is_short = function.end_byte - function.start_byte <= len(_RESOLVE)
        if is_short and function.text in (b"import", _RESOLVE):
            arguments = node.children[-1].named_children
            return next((argument for argument in arguments if argument.type != "comment"), None)
    return None
