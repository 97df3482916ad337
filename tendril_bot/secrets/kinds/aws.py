"""AWS keys or a role, with which the gateway signs requests."""

import asyncio
import os
import re
from dataclasses import dataclass, field, replace
from urllib.parse import quote, unquote_to_bytes, urlencode
from xml.etree import ElementTree

from multidict import CIMultiDict
from yarl import URL

from tendril_bot.domain import Refusal
from tendril_bot.gateway.outgoing import Outgoing
from tendril_bot.secrets.aws_services import GLOBAL_REGION, S3_NAMES, Service, SigningScope, is_read, scope_of
from tendril_bot.secrets.errors import BadField
from tendril_bot.secrets.fields import clean_value
from tendril_bot.secrets.host_requests import send
from tendril_bot.secrets.kinds.base import SecretKind, Use
from tendril_bot.secrets.tokens import Token, renewal_time
from tendril_bot.settings import Settings
from tendril_bot.store.secrets import NOBODY, Options

SESSION_SECONDS = 3600

_FORMS = {
    "access_key_id": (r"[\w.+=-]+", "AKIAIOSFODNN7EXAMPLE"),
    "role_arn": (r"arn:aws[\w-]*:iam::\d{12}:role/[\w+=,.@/-]+", "arn:aws:iam::123456789012:role/tendril"),
    "region": (r"[a-z0-9-]+", "us-east-1"),
    "service": (r"[a-z0-9-]+", "s3"),
}

_MADE_HERE = ("authorization", "x-amz-date", "x-amz-security-token", "x-amz-content-sha256")


class AwsKind(SecretKind):
    name = "aws"
    title = "AWS keys or role"
    value_label = "Secret access key"
    usage = 'Call AWS\'s HTTP API with "Authorization: {}" and no SDK; the request is signed for you.'
    reads = "Get, List, Describe, Query, Scan and Search actions that return no credentials"
    other_options = ("access_key_id", "role_arn", "region", "service")
    value_is_optional = True
    signs = True

    def clean_options(self, options: Options, settings: Settings, shared: bool) -> Options:
        for option, (pattern, example) in _FORMS.items():
            given = getattr(options, option)
            if given and not re.fullmatch(pattern, given, re.ASCII):
                raise BadField(option, f"{given[:100]!r} is not of the right form. Write it like {example}.")
        if options.access_key_id:
            return options
        if not options.role_arn:
            raise BadField("access_key_id", "An aws secret needs an access-key-id with its key, or a role-arn.")
        if not shared:
            raise BadField(
                "role_arn", "The bot's own identity assumes a role, so only an admin sets one, for the workspace."
            )
        return options

    def takes_value(self, options: Options) -> bool:
        return bool(options.access_key_id)

    def clean_value(self, value: str, options: Options, settings: Settings) -> str:
        if options.access_key_id:
            return clean_value(value)
        if value.strip():
            raise BadField("value", "A role takes no value. To assume it with a key, give the access-key-id too.")
        return ""

    async def is_read(self, use: Use, request: Outgoing) -> bool:
        scope = await asyncio.to_thread(scope_of, request.url, use.secret)
        return is_read(request, scope.service)

    async def sign(self, use: Use, request: Outgoing) -> Outgoing:
        scope = await asyncio.to_thread(scope_of, request.url, use.secret)
        keys = Keys(use.secret.options.access_key_id, use.value)
        if use.secret.options.role_arn:
            token = await use.tokens.current(use.secret, NOBODY, lambda _old: _assume(use))
            assert token is not None
            keys = Keys(token.key_id, token.key, token.value)
        request = signed(request, keys, scope)
        signature = request.headers["Authorization"].rpartition("=")[2]
        use.hide(keys.id, keys.key, keys.session_token, signature)
        return request


@dataclass(frozen=True)
class Keys:
    id: str = field(repr=False)
    key: str = field(repr=False)
    session_token: str = field(default="", repr=False)


def signed(request: Outgoing, keys: Keys, scope: SigningScope) -> Outgoing:
    # botocore is slow to import, and most commands sign nothing.
    from botocore.auth import S3SigV4Auth, SigV4Auth
    from botocore.awsrequest import AWSRequest
    from botocore.credentials import Credentials

    service = scope.service.signing_name
    is_s3 = service in S3_NAMES
    url = _canonical(request.url, is_s3)
    headers = request.headers.copy()
    for name in _MADE_HERE:
        headers.popall(name, None)

    draft = AWSRequest(request.method, str(url), data=request.body)
    for name, value in headers.items():
        if name.lower() == "content-type" or name.lower().startswith("x-amz-"):
            draft.headers[name] = value
    signer = S3SigV4Auth if is_s3 else SigV4Auth
    signer(Credentials(keys.id, keys.key, keys.session_token or None), service, scope.region).add_auth(draft)

    for name in _MADE_HERE:
        if name in draft.headers:
            headers[name] = draft.headers[name]
    return replace(request, url=url, headers=headers)


def _canonical(url: URL, is_s3: bool) -> URL:
    """botocore signs a URL as it is written, but AWS checks the signature against its own spelling."""
    if is_s3:
        path = _encoded(url.raw_path, safe="/")
    else:
        path = "/".join(_encoded(segment) for segment in url.raw_path.split("/"))
    pairs = []
    for pair in filter(None, url.raw_query_string.replace("+", "%20").split("&")):
        name, _, value = pair.partition("=")
        pairs.append(f"{_encoded(name)}={_encoded(value)}")
    address = f"{url.scheme}://{(url.host_port_subcomponent or '').lower()}{path}"
    if pairs:
        address += "?" + "&".join(pairs)
    return URL(address, encoded=True)


def _encoded(text: str, safe: str = "") -> str:
    return quote(unquote_to_bytes(text), safe=safe)


async def _assume(use: Use) -> Token:
    secret = use.secret
    options = secret.options
    keys = Keys(options.access_key_id, use.value) if use.value else await asyncio.to_thread(_own_keys)
    region = options.region or GLOBAL_REGION
    form = {
        "Action": "AssumeRole",
        "Version": "2011-06-15",
        "RoleArn": options.role_arn,
        "RoleSessionName": f"tendril-{secret.name}"[:64],
        "DurationSeconds": SESSION_SECONDS,
        # A trust policy can demand this, so that another workspace of the same bot cannot name the role.
        "ExternalId": f"tendril-{secret.workspace}",
    }
    headers = CIMultiDict({"Content-Type": "application/x-www-form-urlencoded"})
    unsigned = Outgoing("POST", URL(_endpoint(region)), headers, urlencode(form).encode())
    request = signed(unsigned, keys, SigningScope(Service("sts"), region))
    answer = await send(use.settings, "POST", str(request.url), request.headers, request.body)

    fields = _fields(answer.body)
    if answer.status != 200 or not all(map(fields.get, ("SessionToken", "AccessKeyId", "SecretAccessKey"))):
        code = fields.get("Code", "")
        reason = code if re.fullmatch(r"[A-Za-z]{1,39}", code) else f"HTTP {answer.status}"
        raise Refusal(f"AWS did not let {secret.name} assume its role ({reason}). Check the role's trust policy.")
    return Token(
        value=fields["SessionToken"],
        key_id=fields["AccessKeyId"],
        key=fields["SecretAccessKey"],
        renew_at=renewal_time(SESSION_SECONDS),
    )


def _own_keys() -> Keys:
    import botocore.session
    from botocore.exceptions import BotoCoreError, ClientError

    try:
        credentials = botocore.session.get_session().get_credentials()
        if credentials is not None:
            frozen = credentials.get_frozen_credentials()
            return Keys(frozen.access_key or "", frozen.secret_key or "", frozen.token or "")
    except (BotoCoreError, ClientError):
        pass
    raise Refusal("The bot has no AWS identity with which to assume a role. The operator can give it one.")


def _endpoint(region: str) -> str:
    domain = "amazonaws.com.cn" if region.startswith("cn-") else "amazonaws.com"
    chosen = os.environ.get("AWS_ENDPOINT_URL_STS") or os.environ.get("AWS_ENDPOINT_URL")
    return chosen or f"https://sts.{region}.{domain}/"


def _fields(xml: bytes) -> dict[str, str]:
    try:
        root = ElementTree.fromstring(xml)
    except ElementTree.ParseError:
        return {}
    return {element.tag.rpartition("}")[2]: (element.text or "").strip() for element in root.iter()}
