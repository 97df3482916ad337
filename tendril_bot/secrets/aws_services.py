"""What botocore knows of AWS's services: which one a host is, how it signs, and which operations only read."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, lru_cache
from urllib.parse import unquote_plus

from yarl import URL

from tendril_bot.domain import Json, Refusal
from tendril_bot.gateway.outgoing import READ_METHODS, Outgoing
from tendril_bot.secrets.reads import MAX_BODY_BYTES
from tendril_bot.store.secrets import Secret

GLOBAL_REGION = "us-east-1"
# One model describes them all, and each signs under its own name.
S3_NAMES = ("s3", "s3express", "s3-outposts", "s3-object-lambda")

_AWS_HOST = re.compile(r"(.+?)\.(?:amazonaws\.(?:com|com\.cn|eu)|(?:api|on)\.(?:aws|amazonwebservices\.com\.cn))")
_REGION = re.compile(r"(?:^|\.|(?<=s3)-)([a-z]{2,4}(?:-[a-z]+)+-\d+)(?=\.|$)")
_VARIANT = re.compile(r"(?:^|[.-])(?:fips|dualstack|vpce)(?=[.-]|$)")
# The hosts that AWS gives to a customer's own resource, which botocore does not list, with their signing names.
_OF_RESOURCES = {
    "appsync-api": "appsync",
    "aps-workspaces": "aps",
    "ats.iot": "iotdata",
    "lambda-url": "lambda",
    "neptune": "neptune-db",
}

_READ = re.compile(r"(Batch|Transact)?(Get|List|Describe|Query|Scan|Search|Lookup|Filter|Select|Head)([A-Z]\w*)?", re.A)
# Tool code must never hold a key. An operation's name, or a field of its answer, tells that it gives one.
_GIVES_KEYS = re.compile(
    r"\w*(Credentials\w*|Token|SecretValue|Password(Data)?|AccessDetails|(Api|Stream|UsagePlan)Keys?)"
)
_KEY_FIELD = re.compile(
    r"secret(access)?key|privatekey\w*|\w*clientsecret(value)?|authkey|(auth\w*|access|secret|session)token"
)
_KEY_FIELD_IF_SENSITIVE = re.compile(r"\w*(password|passphrase|secret|token|apikey|sharedkey|credentials|seed)")
# AWS leaves these empty in an answer, or they only mark a place in a list.
_NO_KEY = re.compile(r"masteruserpassword|fsxadminpassword|\w*(next|page|pagination|continuation|block)\w*token")
# Whether an operation reads, where neither its name nor its answer's fields tell the truth.
_EXCEPTIONS = {
    ("cognito-idp", "DescribeIdentityProvider"): False,
    ("cognito-idp", "GetIdentityProviderByIdentifier"): False,
    ("ec2", "GetVpnConnectionDeviceSampleConfiguration"): False,
    ("location", "DescribeKey"): False,
    ("logs", "StartQuery"): True,
    ("ssm", "GetParameter"): False,
    ("ssm", "GetParameterHistory"): False,
    ("ssm", "GetParameters"): False,
    ("ssm", "GetParametersByPath"): False,
    # It can UNLOAD into a bucket.
    ("timestream-query", "Query"): False,
}
_CBOR_PATH = re.compile(r".*/service/[^/]+/operation/([^/]*)")


@dataclass(frozen=True)
class Operation:
    name: str
    is_read: bool
    # How a request in the REST style asks for it. In the query and JSON styles a request gives its name.
    method: str = ""
    path: str = ""
    query: frozenset[str] = frozenset()

    def matches(self, request: Outgoing, path: str) -> bool:
        is_asked = self.method == request.method and self.query.issubset(request.url.query)
        return is_asked and re.fullmatch(self.path, path.removesuffix("/")) is not None


@dataclass(frozen=True)
class Service:
    signing_name: str
    operations: tuple[Operation, ...] = ()


@dataclass(frozen=True)
class SigningScope:
    service: Service
    region: str


def scope_of(url: URL, secret: Secret) -> SigningScope:
    """Blocking: the first look at a service reads from disk."""
    host = (url.raw_host or "").lower().removesuffix(".")
    name, region = _split(host)
    if name:
        region = _endpoints().regions.get(host) or region or _global_region(host)
        return SigningScope(_service(_known_end(name)), region)
    if not secret.options.service:
        raise Refusal(
            f"The name {url.raw_host} does not tell which AWS service it is. "
            f"The owner of {secret.name} can set it again with a service and a region."
        )
    return SigningScope(_service(secret.options.service), secret.options.region or GLOBAL_REGION)


def _global_region(host: str) -> str:
    if host.endswith(".cn"):
        return "cn-northwest-1"
    return "us-gov-west-1" if ".us-gov." in host else GLOBAL_REGION


def _split(host: str) -> tuple[str, str]:
    """Gives the part of a host that names the service, and the region. Each is empty if the host does not tell."""
    match = _AWS_HOST.fullmatch(host)
    name = _VARIANT.sub("", match[1]) if match else ""
    # A bucket's own name may look like a region, so the last one counts.
    for region in reversed(list(_REGION.finditer(name))):
        after = name[region.end() :]
        if after != ".s3" and after.count(".") <= 1:
            return (name[: region.start()] + after).strip("."), region[1]
    return name.strip("."), ""


def _known_end(name: str) -> str:
    """Drops what stands before the service's name, such as a bucket."""
    if re.search(r"(^|\.)s3express-[\w-]+$", name):
        return "s3express"
    ends = (name[start.end() :] for start in re.finditer("^|[.-]", name))
    return next((end for end in ends if end in _endpoints().models or end in _OF_RESOURCES), name.rpartition(".")[2])


@dataclass(frozen=True)
class _Endpoints:
    # The models that are served under each name, as `_split` gives it.
    models: dict[str, set[str]]
    # The signing region of each host that has a fixed one.
    regions: dict[str, str]


@cache
def _endpoints() -> _Endpoints:
    from botocore.loaders import Loader

    known = _Endpoints(defaultdict(set), {})
    loader = Loader()
    for model in loader.list_available_services("endpoint-rule-set-1"):
        for url, region in set(_urls(loader.load_service_model(model, "endpoint-rule-set-1"))):
            host = url.removeprefix("https://").partition("/")[0]
            if "{" not in host + region:
                known.regions[host] = region
            host = re.sub(r"\{\w+#\w*nsSuffix\}", "amazonaws.com", host)
            host = re.sub(r"\{[\w#]*[Rr]egion\}", GLOBAL_REGION, host)
            if name := _split(host)[0].rpartition("}")[2].strip(".-"):
                known.models[name].add(model)
    known.models["s3express"] = {"s3"}
    return known


def _urls(rule: Json) -> Iterator[tuple[str, str]]:
    """Gives each URL template of a rule set, with the signing region if it names one."""
    for inner in rule.get("rules", ()):
        yield from _urls(inner)
    endpoint = rule.get("endpoint", {})
    if isinstance(endpoint.get("url"), str):
        schemes = endpoint.get("properties", {}).get("authSchemes") or [{}]
        yield endpoint["url"], schemes[-1].get("signingRegion", "")


@lru_cache(maxsize=256)
def _service(name: str) -> Service:
    from botocore.loaders import Loader

    if name in _OF_RESOURCES:
        return Service(_OF_RESOURCES[name])
    served = _endpoints().models
    titles = served.get(name) or {name} & set().union(*served.values())
    models = {title: Loader().load_service_model(title, "service-2") for title in sorted(titles)}
    operations = tuple(operation for title, model in models.items() for operation in _operations(title, model))
    metadata = [model["metadata"] for model in models.values()]
    signing_names = [each.get("signingName") or each["endpointPrefix"] for each in metadata]
    keeps_name = name in (*signing_names, *S3_NAMES) or not signing_names
    return Service(name if keeps_name else signing_names[0], operations)


def _operations(title: str, model: Json) -> Iterator[Operation]:
    shapes = model["shapes"]
    for name, described in model["operations"].items():
        http = described["http"]
        only_looks = _READ.fullmatch(name) is not None or http["method"] in READ_METHODS
        is_read = only_looks and not _gives_keys(name, described, shapes)
        is_read = _EXCEPTIONS.get((title, name), is_read)
        if not model["metadata"]["protocol"].startswith("rest-"):
            yield Operation(name, is_read)
            continue
        path, _, fixed = http["requestUri"].partition("?")
        query = {pair.partition("=")[0] for pair in fixed.split("&") if pair}
        given = shapes.get(described.get("input", {}).get("shape"), {})
        required = [given["members"][field] for field in given.get("required", ())]
        query |= {member["locationName"] for member in required if member.get("location") == "querystring"}
        yield Operation(name, is_read, http["method"], _path_pattern(path), frozenset(query))


def _gives_keys(name: str, operation: Json, shapes: Json) -> bool:
    if _GIVES_KEYS.fullmatch(name):
        return True
    for field, is_sensitive in _text_fields(operation.get("output", {}).get("shape"), shapes, set()):
        is_key = _KEY_FIELD.fullmatch(field) or (is_sensitive and _KEY_FIELD_IF_SENSITIVE.fullmatch(field))
        if is_key and not _NO_KEY.fullmatch(field):
            return True
    return False


def _text_fields(name: str | None, shapes: Json, seen: set[str]) -> Iterator[tuple[str, bool]]:
    """Gives every text field of a shape, at any depth, and whether the model marks it as sensitive."""
    if name is None or name in seen:
        return
    seen.add(name)
    shape = shapes[name]
    inner = shape.get("members") or {part: shape[part] for part in ("member", "value") if part in shape}
    for field, member in inner.items():
        held = shapes[member["shape"]]
        if held["type"] not in ("string", "blob"):
            yield from _text_fields(member["shape"], shapes, seen)
        elif "enum" not in held:
            yield field.lower(), bool(held.get("sensitive") or shape.get("sensitive"))


def _path_pattern(template: str) -> str:
    """Turns /functions/{Name}/aliases into a regular expression. A label that ends in + may hold slashes."""
    pattern = ""
    for part in re.split(r"(\{[^}]*\})", template.removesuffix("/")):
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
    if not all(_is_read_action(action, service) for action in actions):
        return False
    raw_path = request.url.raw_path
    if request.method in READ_METHODS:
        plain_path = posixpath.normpath("/" + request.url.path.lstrip("/"))
        paths = {raw_path, plain_path}
        if service.signing_name in S3_NAMES:
            # The bucket may be in the host.
            paths.add(f"/bucket{plain_path}")
        return all(each.is_read for each in service.operations for path in paths if each.matches(request, path))
    if request.method != "POST" or "content-encoding" in request.headers:
        return False
    if re.search(r"/(\.|%2e)+(/|$)|//|;", raw_path, re.IGNORECASE):
        return False
    if by_path := [each for each in service.operations if each.matches(request, raw_path)]:
        return all(each.is_read for each in by_path)
    by_name = {each.name for each in service.operations if not each.method}
    return bool(actions) and by_name.issuperset(actions)


def _is_read_action(action: str, service: Service) -> bool:
    return {each.is_read for each in service.operations if each.name == action} == {True}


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
