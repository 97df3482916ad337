"""Applies a run's secrets to its requests, each in the way of its kind and within its rules."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from tendril_bot.domain import Refusal
from tendril_bot.domain.hosts import host_matches
from tendril_bot.domain.text import clip
from tendril_bot.gateway import injector
from tendril_bot.gateway.injector import placeholder
from tendril_bot.gateway.outgoing import Outgoing
from tendril_bot.secrets.fields import MAX_READ_CHARS
from tendril_bot.secrets.kinds import KINDS
from tendril_bot.secrets.kinds.base import Use
from tendril_bot.secrets.reads import is_read
from tendril_bot.store.secrets import Secret

LIST_CHARS = 400


def describe(secret: Secret) -> str:
    """Gives one line: the secret's hosts and kind, how to use it, whose it is, and who must agree."""
    kind = KINDS[secret.kind]
    sentences = [
        f"{secret.name} for {clip(secret.reach, LIST_CHARS)} ({kind.name}).",
        kind.usage.format(placeholder(secret.name)),
    ]
    if secret.is_personal:
        sentences.append("Personal: it serves only the asker, who first confirms any use outside their DM.")
    if not kind.is_sent:
        return " ".join(sentences)
    if secret.allow_in_query:
        sentences.append("It may go in a query too.")
    sentences.append(f"Reads: {reads_of(secret)}.")
    if secret.policy.open_reads:
        sentences.append("No approval is needed without `writes` if `hosts` lists only these.")
    if secret.policy.approvers:
        approvers = clip(", ".join(f"<@{approver}>" for approver in secret.policy.approvers), LIST_CHARS)
        sentences.append(f"Each write waits for one of these, never the asker: {approvers}.")
    return " ".join(sentences)


def reads_of(secret: Secret) -> str:
    """Words the requests that count as reads."""
    reads = [KINDS[secret.kind].reads]
    for rule in secret.policy.reads:
        if rule.rstrip("/").lower().endswith("graphql"):
            reads.append(f"{rule} (JSON with the query written out, and no mutation)")
        else:
            reads.append(rule)
    return clip(", ".join(reads), LIST_CHARS)


class UrlAuthorizer:
    """Puts a secret URL in place. It comes first, so that the gateway has admitted the host before any token is got."""

    def __init__(self, uses: Sequence[Use], writes: bool) -> None:
        self._uses = {placeholder(use.secret.name): use for use in uses}
        self._writes = writes

    async def authorize(self, request: Outgoing) -> Outgoing:
        use = self._uses.get(str(request.url))
        if use is None:
            return request
        request = replace(request, url=KINDS[use.secret.kind].url(use))
        return replace(request, is_read=await _admit(use, request, self._writes))


class HeaderAuthorizer:
    """Fills in the placeholders of the headers and the query, and then has the request signed if it asks for that."""

    def __init__(self, uses: Sequence[Use], writes: bool) -> None:
        self._uses = {use.secret.name: use for use in uses}
        self._scrubber = uses[0].scrubber
        self._writes = writes
        # The first token of each secret that a host has refused.
        self._refused: dict[str, str] = {}
        for use in uses:
            KINDS[use.secret.kind].hide(use)

    async def authorize(self, request: Outgoing) -> Outgoing:
        injector.require_none_in_body(request.body, self._uses)
        signer = self._signer(request)
        if signer is None:
            return await self._fill(request)
        headers = request.headers.copy()
        del headers["authorization"]
        request = await self._fill(replace(request, headers=headers))
        try:
            reads = await _admit(signer, request, self._writes)
        except Refusal:
            if request.redirected:
                return request
            raise
        return await KINDS[signer.secret.kind].sign(signer, replace(request, is_read=reads))

    def _signer(self, request: Outgoing) -> Use | None:
        written = request.headers.get("authorization", "").strip()
        for name, use in self._uses.items():
            if KINDS[use.secret.kind].signs and written == placeholder(name):
                return use
        return None

    async def _fill(self, request: Outgoing) -> Outgoing:
        filler = injector.Filler(self._scrubber)
        verdicts = []
        for name in sorted(injector.names_in(request.url, request.headers) & self._uses.keys()):
            use = self._uses[name]
            try:
                verdicts.append(await _admit(use, request, self._writes))
            except Refusal as refusal:
                # Whether this ends the request depends on where the placeholder stands.
                filler.refusals[name] = refusal
                continue
            filler.values[name] = await KINDS[use.secret.kind].text(use)
            if use.secret.allow_in_query:
                filler.allowed_in_query.add(name)
        request = filler.fill(request)
        if not filler.values:
            return request
        return replace(request, is_read=all(verdicts), on_unauthorized=partial(self._rejected, filler.values))

    async def _rejected(self, sent: dict[str, str]) -> bool:
        """Renews each token once in a run, since a host that refuses the new one as well would refuse any."""
        has_new = False
        for name, value in sent.items():
            use = self._uses[name]
            if self._refused.setdefault(name, value) == value:
                has_new |= await KINDS[use.secret.kind].renew(use, value)
        return has_new


async def _admit(use: Use, request: Outgoing, writes: bool) -> bool:
    """Refuses a request that the secret may not go with. Otherwise says whether it only reads."""
    secret = use.secret
    kind = KINDS[secret.kind]
    if not kind.is_sent:
        raise kind.misused(secret)
    host = request.url.raw_host or ""
    port = request.url.port or 0
    if not host_matches(host, port, secret.hosts):
        raise Refusal(f"The secret {secret.name} may be sent only to {', '.join(secret.hosts)}, not to {host}.")
    if request.url.scheme != "https" and not host_matches(host, port, use.settings.private_hosts):
        raise Refusal(f"The secret {secret.name} is sent only over HTTPS. Use an https:// URL.")
    reads = is_read(request, secret.policy, by_nature=await kind.is_read(use, request))
    if not reads and not writes:
        raise Refusal(
            f"The secret {secret.name} is sent only with {reads_of(secret)}, because this tool does not declare that"
            f" it writes. Register it again with definition.writes set to true.{_reads_hint(secret, request)}"
        )
    return reads


def _reads_hint(secret: Secret, request: Outgoing) -> str:
    if request.method != "POST" or KINDS[secret.kind].value_has_host:
        return ""
    rule = f"POST {clip(request.url.raw_path, MAX_READ_CHARS)}"
    return f' If the request only searches, do not: ask the secret\'s owner to set it with --reads "{rule}".'
