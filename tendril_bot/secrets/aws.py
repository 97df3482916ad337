"""Requests to AWS: which service they are for, whether they only read, and their signatures."""

import asyncio
import os
import re
from dataclasses import dataclass, field, replace
from functools import lru_cache
from urllib.parse import quote, unquote_plus, unquote_to_bytes, urlencode
from xml.etree import ElementTree

import botocore.session
from botocore.auth import S3SigV4Auth, SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from botocore.exceptions import BotoCoreError, ClientError, DataNotFoundError
from botocore.loaders import Loader
from multidict import CIMultiDict
from yarl import URL

from tendril_bot.domain import Refusal
from tendril_bot.gateway.outgoing import READ_METHODS, Outgoing
from tendril_bot.secrets.host_requests import send
from tendril_bot.secrets.reads import MAX_BODY_BYTES
from tendril_bot.secrets.tokens import Token, renewal_time
from tendril_bot.settings import Settings
from tendril_bot.store.secrets import Secret

GLOBAL_REGION = "us-east-1"

_AWS_HOST = re.compile(r"(.+)\.(?:amazonaws\.com(?:\.cn)?|api\.aws|on\.aws)")
_REGION = re.compile(r"[a-z]{2,4}(-[a-z]+)+-\d+")
# The services whose model has another name than their host.
_MODEL_NAMES = {
    "elasticfilesystem": "efs",
    "elasticloadbalancing": "elbv2",
    "elasticmapreduce": "emr",
    "email": "ses",
    "monitoring": "cloudwatch",
    "states": "stepfunctions",
    "tagging": "resourcegroupstaggingapi",
}

_READ = re.compile(r"(Batch)?(Get|List|Describe)([A-Z]\w*)?", re.ASCII)
# These hand out keys, which tool code must never hold.
_GIVES_KEYS = re.compile(r"(Batch)?Get\w*(Credentials\w*|Token\w*|SecretValue|PasswordData|AccessDetails)")
_CBOR_PATH = re.compile(r".*/service/[^/]+/operation/([^/]*)")

_MADE_HERE = ("authorization", "x-amz-date", "x-amz-security-token", "x-amz-content-sha256")

SESSION_SECONDS = 3600


@dataclass(frozen=True)
class Service:
    signing_name: str
    # Whether a request names its action, as in the query and JSON styles. In the REST style the path does.
    names_actions: bool = False
    # The REST style's POST operations: each one's name, and a pattern for its path.
    posts: tuple[tuple[str, str], ...] = ()


@dataclass(frozen=True)
class SigningScope:
    service: Service
    region: str


def scope_of(url: URL, secret: Secret) -> SigningScope:
    options = secret.options
    name, region = _told_by(url.raw_host or "")
    if not name and not options.service:
        raise Refusal(
            f"The name {url.raw_host} does not tell which AWS service it is. "
            f"The owner of {secret.name} can set it again with a service and a region."
        )
    if not name:
        return SigningScope(service_named(options.service), options.region or GLOBAL_REGION)
    return SigningScope(service_named(name), region or GLOBAL_REGION)


def _told_by(host: str) -> tuple[str, str]:
    """Gives the service and the region, each empty if the host does not tell."""
    match = _AWS_HOST.fullmatch(host.lower().removesuffix("."))
    if match is None:
        return "", ""
    labels = [label for label in match[1].split(".") if label not in ("dualstack", "vpce")] or [""]
    region = ""
    if len(labels) > 1 and _REGION.fullmatch(labels[-1]):
        region = labels.pop()
    elif len(labels) > 1 and _REGION.fullmatch(labels[-2]) and labels[-1] != "s3":
        region = labels[-2]
    name = labels[-1].removesuffix("-fips")
    if name.startswith("s3-") and _REGION.fullmatch(name[3:]):
        return "s3", name[3:]
    return name, region


@lru_cache(maxsize=256)
def service_named(name: str) -> Service:
    # A function's own URL is signed like Lambda's API, but its paths mean whatever its code says.
    if name == "lambda-url":
        return Service("lambda")
    try:
        model = Loader().load_service_model(_MODEL_NAMES.get(name, name), "service-2")
    except DataNotFoundError:
        return Service(name)
    metadata = model["metadata"]
    signing_name = metadata.get("signingName") or metadata["endpointPrefix"]
    if not metadata["protocol"].startswith("rest-"):
        return Service(signing_name, names_actions=True)
    posts = [
        (operation["name"], _path_pattern(operation["http"]["requestUri"]))
        for operation in model["operations"].values()
        if operation["http"]["method"] == "POST"
    ]
    return Service(signing_name, posts=tuple(posts))


def _path_pattern(template: str) -> str:
    """Turns /functions/{Name}/aliases into a regular expression. A label that ends in + may hold slashes."""
    pattern = ""
    for part in re.split(r"(\{[^}]*\})", template.partition("?")[0].removesuffix("/")):
        if not part.startswith("{"):
            pattern += re.escape(part)
        elif part.endswith("+}"):
            pattern += ".+"
        else:
            pattern += "[^/]+"
    return pattern


def is_read(request: Outgoing, service: Service) -> bool:
    if len(request.body) > MAX_BODY_BYTES:
        return False
    actions = _named_actions(request)
    # A query-style service carries out any action that comes with GET.
    if not all(_only_reads(action) for action in actions):
        return False
    if request.method in READ_METHODS:
        return True
    if request.method != "POST" or "content-encoding" in request.headers:
        return False
    if service.names_actions:
        return bool(actions)
    path = request.url.raw_path.removesuffix("/")
    if re.search(r"/(\.|%2e)+(/|$)|//|;", path, re.IGNORECASE):
        return False
    operations = [name for name, pattern in service.posts if re.fullmatch(pattern, path)]
    return bool(operations) and all(_only_reads(name) for name in operations)


def _only_reads(action: str) -> bool:
    return _READ.fullmatch(action) is not None and _GIVES_KEYS.fullmatch(action) is None


def _named_actions(request: Outgoing) -> list[str]:
    """Gives every action that the request names, in any style, since it is the server that picks one."""
    actions = [target.rpartition(".")[2] for target in request.headers.getall("x-amz-target", ())]
    if any("," in target for target in request.headers.getall("x-amz-target", ())):
        actions.append("")
    if cbor := _CBOR_PATH.fullmatch(request.url.path):
        actions.append(cbor[1])
    for form in (request.url.raw_query_string, request.body.decode("latin-1")):
        for pair in re.split("[&;]", form):
            name, _, value = pair.partition("=")
            if len(name) < 40 and unquote_plus(name).strip().lower() in ("action", "operation"):
                actions.append(unquote_plus(value))
    return actions


@dataclass(frozen=True)
class Keys:
    id: str = field(repr=False)
    key: str = field(repr=False)
    session_token: str = field(default="", repr=False)


def signed(request: Outgoing, keys: Keys, scope: SigningScope) -> Outgoing:
    service = scope.service.signing_name
    url = _canonical(request.url, is_s3=service == "s3")
    headers = request.headers.copy()
    for name in _MADE_HERE:
        headers.popall(name, None)

    draft = AWSRequest(request.method, str(url), data=request.body)
    for name, value in headers.items():
        if name.lower() == "content-type" or name.lower().startswith("x-amz-"):
            draft.headers[name] = value
    signer = S3SigV4Auth if service == "s3" else SigV4Auth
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
