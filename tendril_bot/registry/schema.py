"""JSON Schema checks that fetch nothing, and that a schema cannot keep busy for long."""

import itertools
import json
import time
from collections.abc import Callable, Hashable, Iterator
from contextvars import ContextVar
from functools import cache, lru_cache
from typing import Any

from jsonschema import Draft202012Validator, ValidationError, validators
from jsonschema_specifications import REGISTRY as SPECIFICATIONS  # type: ignore[import-untyped]
from pydantic_core import SchemaError as PatternError
from pydantic_core import SchemaValidator, core_schema
from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from tendril_bot.domain import Json, Refusal
from tendril_bot.domain.text import clip

MAX_SCHEMA_CHARS = 16_000
# Of processor time, so that a busy machine refuses nothing that a quiet one accepts.
MAX_CHECK_SECONDS = 1.0
FAULTS_SHOWN = 5
UNSUPPORTED = ("patternProperties", "unevaluatedProperties", "unevaluatedItems", "$dynamicRef")

_deadline: ContextVar[float] = ContextVar("deadline")


class _TooSlow(Exception):
    pass


def check_schema(schema: Json, name: str = "parameters") -> None:
    if len(json.dumps(schema, ensure_ascii=False)) > MAX_SCHEMA_CHARS:
        raise Refusal(f"`{name}` is too long. Shorten it to {MAX_SCHEMA_CHARS:,} characters.")
    try:
        errors = _errors(_schema_validator(), schema, limit=1)
    except (RecursionError, _TooSlow):
        raise Refusal(f"`{name}` is nested too deeply. Flatten it.") from None
    if errors:
        raise Refusal(f"`{name}` is not valid JSON Schema: {_describe(errors[0], name)}.")
    if _is_bare_properties(schema) or (name == "parameters" and "object" not in schema.get("type", "object")):
        raise Refusal(f'`{name}` must describe an object: {{"type": "object", "properties": {{"NAME": {{…}}}}}}.')
    for part in _parts(schema):
        if unsupported := next((keyword for keyword in UNSUPPORTED if keyword in part), None):
            raise Refusal(f"`{name}` cannot use {unsupported}. Use `properties` and `additionalProperties`.")
        if "$ref" in part and not _points_inside(part["$ref"], schema):
            reference = clip(part["$ref"])
            raise Refusal(f"The $ref {reference} is not a schema inside `{name}`. Write that schema in place.")


def faults(schema: Json, args: object, name: str = "args") -> list[str]:
    try:
        errors = _errors(_validator(json.dumps(schema)), args, FAULTS_SHOWN)
    except (RecursionError, Unresolvable, _TooSlow):
        return ["checking them takes too many steps, so pass less, or give the tool simpler `parameters`"]
    except OverflowError:
        return ["a number in them is too large"]
    return [_describe(error, name) for error in errors]


def _errors(validator: Any, instance: object, limit: int) -> list[ValidationError]:
    _deadline.set(time.thread_time() + MAX_CHECK_SECONDS)
    return list(itertools.islice(validator.iter_errors(instance), limit))


def _describe(error: ValidationError, root: str) -> str:
    # The message starts with the offending value, which may be huge.
    value = repr(error.instance)
    return clip(f"{root}{error.json_path[1:]}: {error.message.replace(value, clip(value))}", 400)


def _is_bare_properties(schema: Json) -> bool:
    """{"url": {"type": "string"}} is a valid schema, but one that checks nothing."""
    known = (*Draft202012Validator.VALIDATORS, "$defs", "definitions", "default")
    return "properties" not in schema and any(key not in known and isinstance(schema[key], dict) for key in schema)


def _parts(schema: Any) -> Iterator[Json]:
    if isinstance(schema, dict):
        yield schema
        for child in DRAFT202012.subresources_of(schema):
            yield from _parts(child)


def _points_inside(reference: str, schema: Json) -> bool:
    try:
        target = Registry().resolver_with_root(DRAFT202012.create_resource(schema)).lookup(reference).contents
    except (Unresolvable, ValueError, TypeError):
        return False
    return reference.startswith("#") and any(target is part for part in _parts(schema))


@lru_cache(maxsize=256)
def _matcher(pattern: str) -> SchemaValidator | None:
    """Compiles for a linear-time engine: with `re`, one careless pattern would freeze the whole bot."""
    try:
        return SchemaValidator(core_schema.str_schema(pattern=pattern))
    except PatternError:
        return None


def _pattern(validator: Any, pattern: str, instance: object, schema: Json) -> Iterator[ValidationError]:
    if isinstance(instance, str) and (matcher := _matcher(pattern)) and not matcher.isinstance_python(instance):
        yield ValidationError(f"{instance!r} does not match {pattern!r}")


def _unique_items(validator: Any, is_wanted: bool, instance: object, schema: Json) -> Iterator[ValidationError]:
    """Hashes each item once, where jsonschema would compare every pair."""
    if is_wanted and isinstance(instance, list) and len(set(map(_hashable, instance))) < len(instance):
        yield ValidationError(f"{instance!r} has non-unique elements")


def _hashable(value: object) -> Hashable:
    """Returns a key that two JSON values share exactly if they are equal: 1 equals 1.0, and differs from true."""
    if isinstance(value, dict):
        return frozenset((name, _hashable(item)) for name, item in value.items())
    if isinstance(value, list):
        return tuple(map(_hashable, value))
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    # As text, because numbers can be chosen so that their hashes collide.
    return repr(value)


def _timed(keyword: Callable[..., Any]) -> Callable[..., Any]:
    def check(*arguments: Any) -> Any:
        if time.thread_time() > _deadline.get():
            raise _TooSlow
        return keyword(*arguments)

    return check


@cache
def _validator_class() -> Any:
    keywords = {**Draft202012Validator.VALIDATORS, "pattern": _pattern, "uniqueItems": _unique_items}
    timed = {name: _timed(keyword) for name, keyword in keywords.items()}
    return validators.extend(Draft202012Validator, timed)  # type: ignore[no-untyped-call]


@lru_cache(maxsize=512)
def _validator(schema_text: str) -> Any:
    schema = json.loads(schema_text)
    # With $schema, jsonschema would switch back to its stock validator; with $id, a $ref would mean something else.
    for part in _parts(schema):
        part.pop("$schema", None)
        part.pop("$id", None)
    return _validator_class()(schema, registry=Registry())


@cache
def _schema_validator() -> Any:
    """Returns the validator of schemas themselves. It has the same bounds, so its parts lose their $schema too."""
    parts = {
        uri: {keyword: value for keyword, value in resource.contents.items() if keyword != "$schema"}
        for uri, resource in SPECIFICATIONS.items()
        if "/2020-12/" in uri
    }
    resources = [(uri, DRAFT202012.create_resource(part)) for uri, part in parts.items()]
    registry = Registry().with_resources(resources).crawl()
    return _validator_class()(parts[Draft202012Validator.META_SCHEMA["$id"]], registry=registry)
