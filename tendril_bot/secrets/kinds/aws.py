"""AWS keys or a role, with which the gateway signs requests."""

import asyncio
import re
from functools import partial

from tendril_bot.gateway.outgoing import Outgoing
from tendril_bot.secrets.errors import BadField
from tendril_bot.secrets.fields import clean_value
from tendril_bot.secrets.kinds.base import SecretKind, Use
from tendril_bot.settings import Settings
from tendril_bot.store.secrets import NOBODY, Options

_FORMS = {
    "access_key_id": (r"[\w.+=-]+", "AKIAIOSFODNN7EXAMPLE"),
    "role_arn": (r"arn:aws[\w-]*:iam::\d{12}:role/[\w+=,.@/-]+", "arn:aws:iam::123456789012:role/tendril"),
    "region": (r"[a-z0-9-]+", "us-east-1"),
    "service": (r"[a-z0-9-]+", "s3"),
}


class AwsKind(SecretKind):
    """botocore is slow to import, so the modules that use it are loaded at the first request."""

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
        from tendril_bot.secrets import aws_services

        scope = await asyncio.to_thread(aws_services.scope_of, request.url, use.secret)
        return aws_services.is_read(request, scope.service)

    async def sign(self, use: Use, request: Outgoing) -> Outgoing:
        from tendril_bot.secrets import aws, aws_services

        scope = await asyncio.to_thread(aws_services.scope_of, request.url, use.secret)
        keys = aws.Keys(use.secret.options.access_key_id, use.value)
        if use.secret.options.role_arn:
            assume = partial(aws.assume, use.secret, use.value, use.settings)
            token = await use.tokens.current(use.secret, NOBODY, lambda _old: assume())
            assert token is not None
            keys = aws.Keys(token.key_id, token.key, token.value)
        signed = aws.signed(request, keys, scope)
        signature = signed.headers["Authorization"].rpartition("=")[2]
        use.hide(keys.id, keys.key, keys.session_token, signature)
        return signed
