"""Reads the definitions, arguments and code that models and people send."""

import json
import re

from tendril_bot.domain import SECRET_NAME_PATTERN, Definition, Json, Refusal
from tendril_bot.domain.hosts import normalise_host
from tendril_bot.domain.text import clip, compact, json_or, well_formed
from tendril_bot.gateway.job import MAX_DEPTH, require_shallow

NAME = re.compile(r"[a-z0-9_]{1,64}")
SECRET_NAME = re.compile(SECRET_NAME_PATTERN)
BUILT_IN_NAMES = ("schedule",)
MAX_TEXT_CHARS = 1_000
MAX_LIST_ITEMS = 50
MAX_TIMEOUT = 1_800
FENCE = re.compile(r"(?P<fence>`{3,}|~{3,})(?![`~])[^\n`]*\n(?P<code>.*)(?<![`~])(?P=fence)", re.DOTALL)

# Every repetition is bounded, so a search is linear in the text.
_FORMS = {
    "a Slack token": r"xox[abeprs]-\d[\w-]{15}|xapp-\d-[\w-]{15}|xoxe\.xox[bp]-\d[\w-]{15}",
    "a Slack webhook URL": r"hooks\.slack\.com/(?:services|triggers|workflows)/[TE][A-Z0-9]{6,12}/\w{6,20}/\w{16}",
    "a Discord webhook URL": r"discord(?:app)?\.com/api/webhooks/\d{15,22}/[\w-]{40}",
    "a GitHub token": r"gh[oprsu]_[A-Za-z0-9]{30}|github_pat_\w{30}",
    "a GitLab token": r"glpat-[\w-]{20}",
    "an AWS access key": r"(?:AKIA|ASIA)[A-Z0-9]{16}\b",
    "a Google API key or token": r"AIza[\w-]{35}|ya29\.[\w-]{30}|GOCSPX-[\w-]{24}",
    "a model provider's API key": r"sk-(?:ant|proj|svcacct|admin|or)-[\w-]{24}|sk-[A-Za-z0-9]{32}",
    "a Stripe key": r"[sr]k_(?:live|test)_[A-Za-z0-9]{16}|whsec_[A-Za-z0-9]{24}",
    "a SendGrid key": r"SG\.[\w-]{22}\.[\w-]{43}",
    "an npm token": r"npm_[A-Za-z0-9]{36}",
    "a PyPI token": r"pypi-AgE[\w-]{40}",
    "a Hugging Face token": r"hf_[A-Za-z0-9]{30}",
    "an Atlassian token": r"ATATT3[\w=-]{40}",
    "a Linear key": r"lin_api_[A-Za-z0-9]{30}",
    "a Notion token": r"ntn_[A-Za-z0-9]{40}|secret_[A-Za-z0-9]{43}\b",
    "a Shopify token": r"shp(?:at|ca|pa|ss)_[a-f0-9]{32}",
    "a HubSpot token": r"pat-(?:na|eu)\d-[a-f0-9-]{36}",
    "a DigitalOcean token": r"do[por]_v1_[a-f0-9]{64}",
    "a private key": r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----(?:\s|\\[rn]){0,20}[A-Za-z0-9+/]{40}",
}
_PATTERNS = {kind: re.compile(rf"(?<![A-Za-z0-9])(?:{form})", re.ASCII) for kind, form in _FORMS.items()}


def parse_definition(raw: object) -> Definition:
    fields = definition_fields(raw)
    return Definition(
        name=_name(fields.get("name")),
        capability=_capability(fields.get("capability")),
        triggers=_texts("triggers", fields.get("triggers")),
        suppression=_texts("suppression", fields.get("suppression")),
        parameters=_parameters(fields.get("parameters")),
        hosts=_hosts(fields.get("hosts")),
        secrets=_secrets(fields.get("secrets")),
        writes=bool(parse_flag("writes", fields.get("writes"))),
        uses=tuple(dict.fromkeys(_words("uses", fields.get("uses")))),
        timeout=_timeout(fields.get("timeout")),
    )


def parse_args(raw: object) -> Json:
    if raw is None or raw == [] or (isinstance(raw, str) and raw.strip() in ("", "null")):
        return {}
    args = _json_object(raw, "`args`", '{"url": "https://example.com"}')
    require_shallow(args, "The arguments")
    return args


def check_args(definition: Definition, args: Json) -> None:
    require_shallow(args, "The arguments")
    if not definition.parameters:
        return
    from tendril_bot.registry.schema import faults

    if found := faults(definition.parameters, args):
        schema = json.dumps(definition.parameters, ensure_ascii=False)
        raise Refusal(f"Wrong arguments for {definition.name}: {'; '.join(found)}. They must match: {schema}")


def clean_code(code: str) -> str:
    fenced = FENCE.fullmatch(code.strip())
    return fenced["code"] if fenced else code


def apply_edits(code: str, raw: object) -> str:
    """Returns the code with each edit made in turn. An edit's `old` must occur exactly once."""
    edits = _listed(raw)
    if isinstance(edits, dict):
        edits = [edits]
    if not isinstance(edits, list) or not all(map(_is_edit, edits)):
        raise Refusal('`edits` must be a list such as [{"old": "text in the source", "new": "its replacement"}].')
    if len(edits) > MAX_LIST_ITEMS:
        raise Refusal(f"`edits` has more than {MAX_LIST_ITEMS} items. Send the whole script as `code`.")
    for number, edit in enumerate(edits, start=1):
        old = edit["old"]
        start = code.find(old)
        if start < 0:
            raise Refusal(
                f"Edit {number}: {clip(old)!r} is not in the source, so nothing was stored."
                " Read the source with searchCapabilities and `name`, and copy the text exactly."
            )
        if code.find(old, start + 1) >= 0:
            raise Refusal(
                f"Edit {number}: {clip(old)!r} is in the source more than once, so nothing was stored."
                " Include more of the text around it."
            )
        code = code.replace(old, edit["new"])
    return code


def _is_edit(edit: object) -> bool:
    if not isinstance(edit, dict):
        return False
    return isinstance(edit.get("old"), str) and edit["old"] != "" and isinstance(edit.get("new"), str)


def definition_fields(raw: object) -> Json:
    """Returns the fields of a definition as they were sent, before any is checked."""
    fields = _json_object(raw, "`definition`", '{"name": "add", "capability": "Adds two numbers."}')
    require_shallow(fields, "The fields of `definition`")
    return fields


def parse_flag(field: str, raw: object) -> bool | None:
    """Reads true or false, which some models send as text. Returns None if it was left out."""
    if raw is None:
        return None
    word = str(raw).strip().lower()
    if word not in ("true", "false"):
        raise Refusal(f"`{field}` must be true or false.")
    return word == "true"


def _json_object(raw: object, what: str, example: str) -> Json:
    try:
        # Some models encode their JSON twice.
        for _ in range(2):
            raw = json.loads(raw, strict=False) if isinstance(raw, str) else raw
        # The round trip refuses NaN, mends lone surrogates, and leaves the caller's object alone.
        value = json.loads(well_formed(json.dumps(raw, allow_nan=False, ensure_ascii=False)))
    except RecursionError:
        raise Refusal(
            f"{what} is nested more than {MAX_DEPTH} levels deep. Give a flat object, such as {example}."
        ) from None
    except (ValueError, TypeError) as error:
        raise Refusal(f"{what} is not valid JSON ({error}). Give an object, such as {example}.") from None
    if not isinstance(value, dict):
        raise Refusal(f"{what} must be a JSON object, such as {example}.")
    return value


def _name(raw: object) -> str:
    name = raw.strip() if isinstance(raw, str) else ""
    if not NAME.fullmatch(name):
        fault = "`name` is missing" if raw is None else f"{clip(repr(raw))} is not a valid tool name"
        raise Refusal(f"{fault}. Use up to 64 lower-case letters, digits and underscores, such as fetch_url.")
    if name in BUILT_IN_NAMES:
        raise Refusal(f"The name {name} is reserved for a built-in capability. Give the tool another name.")
    return name


def _capability(raw: object) -> str:
    if not isinstance(raw, str) or not raw.strip():
        raise Refusal("`capability` is required: one sentence on what the tool does.")
    return _bounded("capability", raw)


def _bounded(field: str, text: str) -> str:
    if len(text) > MAX_TEXT_CHARS:
        raise Refusal(f"A text in `{field}` has {len(text):,} characters. Shorten it to {MAX_TEXT_CHARS:,}.")
    return text.strip()


def _texts(field: str, raw: object) -> tuple[str, ...]:
    items = _listed(raw)
    if not isinstance(items, list) or not all(isinstance(item, str | None) for item in items):
        raise Refusal(f"`{field}` must be a list of strings.")
    if len(items) > MAX_LIST_ITEMS:
        raise Refusal(f"`{field}` has {len(items):,} items. Keep the {MAX_LIST_ITEMS} that matter most.")
    return tuple(_bounded(field, item) for item in items if item and item.strip())


def _listed(raw: object) -> object:
    """A string is either a list in JSON or the only item."""
    if not isinstance(raw, str):
        return [] if raw is None else raw
    decoded = json_or(raw, None)
    return decoded if isinstance(decoded, list) else [raw]


def _words(field: str, raw: object) -> tuple[str, ...]:
    return _texts(field, " ".join(_texts(field, raw)).replace(",", " ").split())


def _hosts(raw: object) -> tuple[str, ...] | None:
    hosts = _words("hosts", raw)
    return None if raw is None or "*" in hosts else tuple(dict.fromkeys(map(normalise_host, hosts)))


def _secrets(raw: object) -> tuple[str, ...]:
    names = _words("secrets", raw)
    # What is there may be a secret's value, so the message does not repeat it.
    if not all(map(SECRET_NAME.fullmatch, names)):
        raise Refusal("`secrets` holds names, never values: up to 64 capitals, digits and underscores, as in API_KEY.")
    return tuple(dict.fromkeys(names))


def _timeout(raw: object) -> int | None:
    if raw is None:
        return None
    # Some models send a number as text.
    seconds = re.fullmatch(r"([0-9]{1,4})(\.0)?", str(raw).strip())
    if not seconds or not 1 <= int(seconds[1]) <= MAX_TIMEOUT:
        raise Refusal(f"`timeout` must be a whole number of seconds, from 1 to {MAX_TIMEOUT}.")
    return int(seconds[1])


def _parameters(raw: object) -> Json | None:
    if raw is None or raw == "":
        return None
    from tendril_bot.registry.schema import check_schema

    schema = _json_object(raw, "`parameters`", '{"type": "object", "properties": {"url": {"type": "string"}}}')
    check_schema(schema)
    return schema


class PastedToken(Refusal):
    """Its words name the kind of credential, and never repeat it."""

    def __init__(self, kind: str) -> None:
        self.advice = (
            f"The tool held what looks like {kind}, so it was not stored. Revoke that credential, since others may"
            " have seen it, and add a new one as a secret with `/tendril secrets` or `tendril secrets set`."
        )
        super().__init__(f"{self.advice} Code names a secret in `secrets` and writes {{{{secret:NAME}}}}.")


def token_in(text: str) -> str | None:
    """Returns the kind of a credential that the text holds, in words, or None."""
    return next((kind for kind, pattern in _PATTERNS.items() if pattern.search(text)), None)


def refuse_tokens(definition: Definition, code: str) -> None:
    if kind := token_in(code) or token_in(compact(definition.as_json())):
        raise PastedToken(kind)
