"""Turns what a person typed for a secret into what is stored, or says what is wrong with it."""

import re
from collections.abc import Sequence

from tendril_bot.domain import ID_PATTERN, LOCAL_WORKSPACE, OPERATOR, SECRET_NAME_PATTERN, Refusal
from tendril_bot.domain.hosts import normalise_host
from tendril_bot.secrets.errors import BadField
from tendril_bot.store.secrets import Policy

MAX_VALUE_CHARS = 8000
MAX_OPTION_CHARS = 2000
# The bundle for all regions of Amazon RDS has about half of this.
MAX_CA_CHARS = 400_000
MAX_POLICY_ENTRIES = 100
MAX_READ_CHARS = 200

_READ = re.compile(r"([A-Za-z]+|\*)\s+(?:https?://[^/\s]+)?(/[^\s?#]*)")
_MENTION = re.compile(r"<[#@](\w+)(?:\|[^>]*)?>")


def clean_name(name: str) -> str:
    name = name.strip().upper()
    if not re.fullmatch(SECRET_NAME_PATTERN, name):
        raise BadField("name", "A secret's name is up to 64 letters, digits and underscores, such as GITHUB_TOKEN.")
    return name


def clean_value(value: str) -> str:
    value = value.strip()
    if not value or len(value) > MAX_VALUE_CHARS or not value.isprintable():
        raise BadField("value", f"A secret's value is one line of 1 to {MAX_VALUE_CHARS:,} characters.")
    return value


def clean_hosts(hosts: Sequence[str]) -> tuple[str, ...]:
    try:
        names = sorted({normalise_host(word) for word in _words(hosts)})
    except Refusal as refusal:
        raise BadField("hosts", str(refusal)) from None
    if not names or "*" in names:
        raise BadField("hosts", "Name the hosts that this secret may be sent to, such as api.github.com.")
    return tuple(names)


def clean_option(field: str, text: str) -> str:
    text = " ".join(text.split())
    limit = MAX_CA_CHARS if field == "ca" else MAX_OPTION_CHARS
    if len(text) > limit or not text.isprintable():
        raise BadField(field, f"The {option_label(field)} is text of up to {limit:,} characters.")
    return text


def option_label(field: str) -> str:
    """Gives an option's name as it is written on the command line, without the dashes in front."""
    return field.replace("_", "-")


def clean_policy(policy: Policy, workspace: str) -> Policy:
    """The entries come out sorted, so that giving the same policy in another order is no change."""
    entries = {
        "reads": {_clean_read(rule) for rule in policy.reads if rule.strip()},
        "channels": _clean_ids("channels", policy.channels, workspace),
        "users": _clean_ids("users", policy.users, workspace),
        "approvers": _clean_ids("approvers", policy.approvers, workspace),
    }
    for field, given in entries.items():
        if len(given) > MAX_POLICY_ENTRIES:
            raise BadField(field, f"A secret can name up to {MAX_POLICY_ENTRIES} {field}.")
    named = policy.model_fields_set & entries.keys()
    return policy.model_copy(update={field: tuple(sorted(entries[field])) for field in named})


def _clean_read(rule: str) -> str:
    match = _READ.fullmatch(rule.strip().strip("\"'“”"))
    if match is None or len(rule) > MAX_READ_CHARS or not match[2].isprintable():
        raise BadField(
            "reads",
            f"{rule[:100]!r} is not a method and a path, of up to {MAX_READ_CHARS} characters and with no query."
            " Write it like POST /v2/logs/search.",
        )
    return f"{match[1].upper()} {match[2]}"


def _clean_ids(field: str, given: Sequence[str], workspace: str) -> set[str]:
    # A name in place of an id would match nobody, and the mistake would show only much later.
    pattern = ID_PATTERN if workspace == LOCAL_WORKSPACE else rf"[A-Z][A-Z0-9_]+|{OPERATOR.id}|cli"
    ids = set(_words([_MENTION.sub(r"\1 ", text) for text in given]))
    for word in sorted(ids):
        if not re.fullmatch(pattern, word):
            raise BadField(
                field,
                f"{word[:100]!r} is not a Slack id, such as C0123ABC or U0123ABC."
                " Slack shows it in a channel's details and in a profile's menu.",
            )
    return ids


def _words(texts: Sequence[str]) -> list[str]:
    return re.findall(r"[^,;\s]+", " ".join(texts))
