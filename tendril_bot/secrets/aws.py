"""Signs requests to AWS, and assumes roles."""

import asyncio
import os
import re
from dataclasses import dataclass, field, replace
from urllib.parse import quote, unquote_to_bytes, urlencode
from xml.etree import ElementTree

import botocore.session
from botocore.auth import S3SigV4Auth, SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from botocore.exceptions import BotoCoreError, ClientError
from multidict import CIMultiDict
from yarl import URL

from tendril_bot.domain import Refusal
from tendril_bot.gateway.outgoing import Outgoing
from tendril_bot.secrets.aws_services import GLOBAL_REGION, S3_NAMES, Service, SigningScope
from tendril_bot.secrets.host_requests import send
from tendril_bot.secrets.tokens import Token, renewal_time
from tendril_bot.settings import Settings
from tendril_bot.store.secrets import Secret

_MADE_HERE = ("authorization", "x-amz-date", "x-amz-security-token", "x-amz-content-sha256")

SESSION_SECONDS = 3600


@dataclass(frozen=True)
class Keys:
    id: str = field(repr=False)
    key: str = field(repr=False)
    session_token: str = field(default="", repr=False)


def signed(request: Outgoing, keys: Keys, scope: SigningScope) -> Outgoing:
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


async def assume(secret: Secret, value: str, settings: Settings) -> Token:
    options = secret.options
    keys = Keys(options.access_key_id, value) if value else await asyncio.to_thread(_own_keys)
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
    answer = await send(settings, "POST", str(request.url), request.headers, request.body)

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
