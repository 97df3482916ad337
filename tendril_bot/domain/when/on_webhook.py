"""The trigger that fires on a signed request to its schedule's address."""

import re
from dataclasses import dataclass
from typing import ClassVar, Self

from tendril_bot.domain.errors import Refusal
from tendril_bot.domain.tools import SECRET_NAME_PATTERN, Json

HOOKS_PATH = "/hooks"


@dataclass(frozen=True)
class OnWebhook:
    name: ClassVar[str] = "webhook"
    scope: ClassVar[str | None] = None

    # The name of the secret that its requests are signed with.
    secret: str

    @classmethod
    def parse(cls, given: object) -> Self:
        name = given["secret"] if isinstance(given, dict) and list(given) == ["secret"] else None
        if not isinstance(name, str) or not re.fullmatch(SECRET_NAME_PATTERN, name.strip().upper()):
            raise Refusal('`on.webhook` is {"secret": NAME}, with the name of a secret of the kind webhook.')
        return cls(name.strip().upper())

    def as_json(self) -> Json:
        return {self.name: {"secret": self.secret}}

    def explain(self) -> str:
        return f"On each request that is signed with {self.secret}"
