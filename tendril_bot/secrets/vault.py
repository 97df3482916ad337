"""The rules of secrets: who may set one, whom it serves, and how a run gets it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from urllib.parse import urlsplit

from yarl import URL

from tendril_bot.domain import EVERYONE, Caller, Definition, Done, Message, Refusal, Tool, dm_audience
from tendril_bot.domain.hosts import host_matches, vouches_for
from tendril_bot.gateway.injector import placeholder
from tendril_bot.gateway.job import Job
from tendril_bot.gateway.outgoing import Authorizer, Outgoing
from tendril_bot.gateway.scrub import Scrubber
from tendril_bot.secrets.authorizers import HeaderAuthorizer, UrlAuthorizer
from tendril_bot.secrets.cipher import Cipher
from tendril_bot.secrets.connections import Connections
from tendril_bot.secrets.errors import BadField, MissingSecrets
from tendril_bot.secrets.fields import clean_hosts, clean_name, clean_option, clean_policy, option_label
from tendril_bot.secrets.kinds import KINDS, SecretKind, kind_named
from tendril_bot.secrets.kinds.base import Use
from tendril_bot.secrets.kinds.webhook import Verified, verify
from tendril_bot.secrets.tokens import Tokens
from tendril_bot.store.audit import Audit
from tendril_bot.store.secrets import Options, Policy, Secret, SecretStore


def why_barred(secret: Secret, caller: Caller) -> str | None:
    """Says why the secret does not work for this person in this place, unless it does."""
    policy = secret.policy
    # A schedule may post its results elsewhere, and then both places count.
    names_channel = all(place in policy.channels for place in (caller.session.channel, caller.posts_to) if place)
    if policy.users and caller.person.id not in policy.users:
        return f"The secret {secret.name} works only for certain people. Its owner or an admin can add more."
    if policy.channels and not names_channel:
        return f"The secret {secret.name} works only in certain channels. Its owner or an admin can add this one."
    if caller.has_outsiders and secret.audience == EVERYONE and not names_channel:
        return (
            f"People from another organisation read this channel, so the secret {secret.name} does not work here"
            " unless an admin names this channel in its policy."
        )
    return None


def is_open_read(secret: Secret, definition: Definition) -> bool:
    """Says whether the secret is open to this version, which only reads and declares no host beyond the secret's."""
    if not secret.policy.open_reads or definition.writes or definition.hosts is None:
        return False
    return all(_is_within(host, secret.hosts) for host in definition.hosts)


def shows_to_others(secret: Secret, caller: Caller) -> bool:
    """Says whether other people would see what the caller's own account gives."""
    return secret.is_personal and not caller.readers.is_only(caller.person.id)


def _is_within(pattern: str, patterns: tuple[str, ...]) -> bool:
    """Says whether one of `patterns` vouches for every host and port that `pattern` does."""
    parts = urlsplit(f"//{pattern}")
    host = parts.hostname or ""
    if host.startswith("*."):
        host = f"any.any{host[1:]}"
        patterns = tuple(other for other in patterns if other.startswith("*."))
    # Only a pattern for every port matches port 0.
    return vouches_for(host, parts.port or 0, patterns)


def _clean_options(kind: SecretKind, options: Options) -> Options:
    cleaned = {field: clean_option(field, text) for field, text in options.model_dump().items()}
    for field, text in cleaned.items():
        if text and field not in (*kind.required_options, *kind.other_options):
            raise BadField(field, f"A secret of the kind {kind.name} has no {option_label(field)}. Check its kind.")
        if not text and field in kind.required_options:
            raise BadField(field, f"A secret of the kind {kind.name} needs its {option_label(field)}.")
    return Options(**cleaned)


def _named_hosts(kind: SecretKind, hosts: Sequence[str]) -> tuple[str, ...]:
    is_named = bool("".join(hosts).strip())
    if is_named and not kind.is_sent:
        raise BadField("hosts", f"A secret of the kind {kind.name} is never sent, so it has no hosts.")
    if is_named or (kind.is_sent and not kind.value_has_host):
        return clean_hosts(hosts)
    return ()


def _hosts_with(value: str, draft: Secret) -> tuple[str, ...]:
    kind = KINDS[draft.kind]
    if not kind.value_has_host:
        return draft.hosts
    host, port = kind.address(value)
    if draft.hosts:
        if not host_matches(host, port, draft.hosts):
            raise BadField("hosts", f"The URL leads to another host than {draft.reach}. Name its host.")
        return draft.hosts
    try:
        return clean_hosts([host])
    except Refusal:
        # A mistyped URL can put a part of the password where the host belongs.
        raise BadField("value", "The URL's host is malformed.") from None


def _policy_after(old: Secret, new: Secret) -> Policy:
    """What the new policy does not name stays. Its leave to read was given for certain hosts, and ends with them."""
    kept = old.policy
    if (old.kind, sorted(old.hosts)) != (new.kind, sorted(new.hosts)):
        kept = kept.model_copy(update={"open_reads": False, "reads": ()})
    return kept.model_copy(update=new.policy.model_dump(exclude_unset=True))


class Vault:
    def __init__(self, store: SecretStore, cipher: Cipher, audit: Audit) -> None:
        self.settings = cipher.settings
        self._store = store
        self._cipher = cipher
        self._audit = audit
        self.tokens = Tokens(store.tokens, cipher)
        self.connections = Connections(store, cipher, self.tokens, audit)

    async def set(
        self,
        caller: Caller,
        name: str,
        value: str | None,
        hosts: Sequence[str],
        *,
        shared: bool,
        allow_in_query: bool = False,
        kind: str = "",
        options: Options | None = None,
        policy: Policy | None = None,
    ) -> Secret:
        """A shared secret serves the workspace; any other serves only this person. No `value` keeps the stored one."""
        draft = await self.draft(
            caller, name, hosts, shared=shared, allow_in_query=allow_in_query, kind=kind, options=options, policy=policy
        )
        return await self.save(caller, draft, value)

    async def draft(
        self,
        caller: Caller,
        name: str,
        hosts: Sequence[str],
        *,
        shared: bool,
        allow_in_query: bool,
        kind: str,
        options: Options | None,
        policy: Policy | None,
    ) -> Secret:
        """Checks everything but the value. With neither a kind nor hosts, a secret that exists keeps its own."""
        if shared and not caller.person.is_admin:
            raise Refusal("Only an admin can set a secret for the whole workspace. You can set one for yourself.")
        name = clean_name(name)
        audience = EVERYONE if shared else dm_audience(caller.person.id)
        options = options or Options()
        old = await self._store.get(caller.workspace, audience, name)
        if old is not None and not kind and not hosts:
            kind = old.kind
            hosts = old.hosts
            allow_in_query |= old.allow_in_query
            options = old.options.model_copy(update=options.model_dump(exclude_defaults=True))
        chosen = kind_named(kind or "token")
        if old is not None and old.kind == chosen.name and not options.ca:
            options = options.model_copy(update={"ca": old.options.ca})
        return Secret(
            workspace=caller.workspace,
            audience=audience,
            name=name,
            owner=caller.person.id,
            options=chosen.clean_options(_clean_options(chosen, options), self.settings, shared),
            hosts=_named_hosts(chosen, hosts),
            allow_in_query=allow_in_query,
            ciphertext=b"",
            kind=chosen.name,
            policy=clean_policy(policy or Policy(), caller.workspace),
        )

    async def save(self, caller: Caller, draft: Secret, value: str | None) -> Secret:
        old = await self._store.get(draft.workspace, draft.audience, draft.name)
        kept = ""
        if value is None and old is not None and old.kind == draft.kind:
            kept = self._cipher.decrypt(old.ciphertext)
        value = KINDS[draft.kind].clean_value(value or kept, draft.options, self.settings)
        secret = replace(draft, hosts=_hosts_with(value, draft), ciphertext=self._cipher.encrypt(value))
        if old is not None:
            secret = replace(secret, policy=_policy_after(old, secret))
        if old is not None and kept:
            # Or else an admin could send somebody else's value to a host of their own, and read it there.
            if not old.has_reach_of(secret):
                raise BadField("value", "To change anything but a secret's policy, enter its value again.")
            if await _has_owner(old, caller):
                secret = replace(secret, owner=old.owner)
        secret = replace(secret, id=await self._store.put(secret))
        await self._audit.record(caller, "secret_set", secret.name, hosts=secret.hosts, audience=secret.audience)
        return secret

    async def remove(self, caller: Caller, name: str, audience: str) -> None:
        secret = await self.managed(caller, name, audience)
        await self._store.delete(secret)
        await self._audit.record(caller, "secret_removed", secret.name, audience=secret.audience)

    async def managed(self, caller: Caller, name: str, audience: str) -> Secret:
        """Gives a secret that the caller may change."""
        name = clean_name(name)
        secret = await self._store.get(caller.workspace, audience, name)
        if secret is None or not _is_visible(secret, caller):
            raise Refusal(f"There is no secret named {name}.")
        if not caller.person.manages(secret.owner):
            raise Refusal(f"Only the owner of {name} or an admin can change or remove it.")
        return secret

    async def visible(self, caller: Caller) -> list[Secret]:
        return [secret for secret in await self._store.in_workspace(caller.workspace) if _is_visible(secret, caller)]

    async def usable(self, caller: Caller, *, with_own: bool = False) -> dict[str, Secret]:
        """Gives the secrets that work here, by name. `with_own` adds the person's own outside their DMs too."""
        usable: dict[str, Secret] = {}
        for secret in await self._candidates(caller, with_own):
            if why_barred(secret, caller) is None:
                usable.setdefault(secret.name, secret)
        return usable

    async def declared_by(self, caller: Caller, tool: Tool, *, with_own: bool = False) -> list[Secret]:
        return await self.named(caller, tool.definition.secrets, needed_by=tool, with_own=with_own)

    async def named(
        self, caller: Caller, names: Sequence[str], *, needed_by: Tool | str, with_own: bool = False
    ) -> list[Secret]:
        """Gives these secrets, ready for use, or says why not. Every run gets its secrets here.

        It may use the network, so it must not be called within a transaction.
        """
        candidates = await self._candidates(caller, with_own) if names else []
        known = {secret.name for secret in candidates}
        if missing := [name for name in names if name not in known]:
            raise MissingSecrets(needed_by, missing)
        secrets = [_first_allowed(name, candidates, caller) for name in names]
        for secret in secrets:
            if not await _has_owner(secret, caller):
                raise Refusal(
                    f"The secret {secret.name} was set by someone whose account is deactivated, so it no longer works."
                    " An admin can set it again."
                )
            await KINDS[secret.kind].require_ready(self.use(caller, secret, Scrubber()))
        return secrets

    async def connectable(self, caller: Caller, name: str) -> Secret:
        """Gives the secret of this name to which the caller can connect an account."""
        name = clean_name(name)
        for secret in await self._candidates(caller, with_own=True):
            if secret.name == name and secret.kind == "oauth-user":
                return secret
        raise Refusal(f"There is no secret named {name} that takes a person's own account.")

    async def to_connect(self, message: Message, done: Done) -> list[str]:
        """Names the secrets that this turn wanted, and to which the asker must connect an account."""
        names = {*done.missing_secrets, *(name for run in done.runs for name in run.tool.definition.secrets)}
        if not names:
            return []
        found = []
        for secret in await self._store.in_workspace(message.session.workspace):
            is_theirs = secret.audience in (EVERYONE, dm_audience(message.user))
            is_wanted = is_theirs and secret.kind == "oauth-user" and secret.name in names
            if is_wanted and not await self.connections.is_connected(secret, message.user):
                found.append(secret.name)
        return list(dict.fromkeys(found))

    def equip(self, job: Job, caller: Caller, secrets: Sequence[Secret]) -> Job:
        """Returns the job with what the gateway needs to apply these secrets to its requests."""
        if not secrets:
            return job
        # Unlocked now, so that a wrong key is the run's refusal and not a failed request's.
        unlocked = [self.use(caller, secret, Scrubber()) for secret in secrets]

        def for_urls(scrubber: Scrubber) -> Authorizer:
            return UrlAuthorizer([replace(use, scrubber=scrubber) for use in unlocked], job.writes)

        def for_headers(scrubber: Scrubber) -> Authorizer:
            return HeaderAuthorizer([replace(use, scrubber=scrubber) for use in unlocked], job.writes)

        return replace(job, authorizers=(*job.authorizers, for_urls, for_headers))

    async def authorize(self, caller: Caller, secret: Secret, request: Outgoing, scrubber: Scrubber) -> Outgoing:
        """Puts a secret on one of the host's own requests, in the usual way for its kind."""
        uses = [self.use(caller, secret, scrubber)]
        kind = KINDS[secret.kind]
        stand_in = placeholder(secret.name)
        headers = request.headers.copy()
        if kind.value_has_host:
            request = replace(request, url=URL(stand_in, encoded=True))
        elif kind.signs:
            headers["Authorization"] = stand_in
        else:
            headers["Authorization"] = f"Bearer {stand_in}"
        request = await UrlAuthorizer(uses, writes=True).authorize(replace(request, headers=headers))
        return await HeaderAuthorizer(uses, writes=True).authorize(request)

    def verify_webhook(self, secret: Secret, headers: Mapping[str, str], body: bytes) -> Verified:
        """Takes the body as it arrived. Raises `BadSignature` unless the secret's holder has just sent it."""
        if secret.kind != "webhook":
            raise KINDS[secret.kind].misused(secret)
        return verify(secret.options.scheme, self._cipher.decrypt(secret.ciphertext), headers, body)

    def use(self, caller: Caller, secret: Secret, scrubber: Scrubber) -> Use:
        return Use(
            secret=secret,
            value=self._cipher.decrypt(secret.ciphertext),
            person=caller.person.id,
            settings=self.settings,
            tokens=self.tokens,
            scrubber=scrubber,
        )

    async def _candidates(self, caller: Caller, with_own: bool) -> list[Secret]:
        """In order of precedence: a person's own secret comes first in their DMs, and last elsewhere."""
        audiences = list(caller.audiences)
        if with_own:
            audiences.append(dm_audience(caller.person.id))
        secrets = await self._store.in_workspace(caller.workspace)
        secrets = [secret for secret in secrets if secret.audience in audiences]
        return sorted(secrets, key=lambda secret: audiences.index(secret.audience))


async def _has_owner(secret: Secret, caller: Caller) -> bool:
    return secret.owner == caller.person.id or await caller.is_active(secret.owner)


def _is_visible(secret: Secret, caller: Caller) -> bool:
    return caller.sees_all or secret.audience in caller.audiences


def _first_allowed(name: str, candidates: Sequence[Secret], caller: Caller) -> Secret:
    reasons = []
    for secret in candidates:
        if secret.name == name:
            reason = why_barred(secret, caller)
            if reason is None:
                return secret
            reasons.append(reason)
    raise Refusal(reasons[0])
