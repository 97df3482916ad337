"""The refusals that a transport answers with more than their words."""

from collections.abc import Sequence

from tendril_bot.domain import Refusal, Tool
from tendril_bot.store.secrets import Secret


class BadField(Refusal):
    """One part of a secret was given wrongly. `field` is "name", "value", "hosts", or an option's or policy's name."""

    def __init__(self, field: str, words: str) -> None:
        super().__init__(words)
        self.field = field


class BadSignature(Refusal):
    """A webhook did not come from the holder of its secret, or not just now."""


class MissingSecrets(Refusal):
    """`wanted` has the name of each secret, with the hosts that it is wanted for."""

    def __init__(self, tool: Tool | str, names: Sequence[str]) -> None:
        needed_by = tool
        hosts: tuple[str, ...] = ()
        if isinstance(tool, Tool):
            needed_by = tool.name
            hosts = tool.definition.hosts or ()
        super().__init__(f"{needed_by} needs a secret that is not set here: {', '.join(names)}.")
        self.wanted = dict.fromkeys(names, hosts)


class NotConnected(MissingSecrets):
    """The secret is set, but the asker has not connected their own account to it, or the grant has ended."""

    def __init__(self, secret: Secret) -> None:
        Refusal.__init__(
            self,
            f"{secret.name} works with each person's own account, and the asker's is not connected, or no longer is."
            " Once they connect it, the request can go on.",
        )
        self.secret = secret
        self.wanted = {secret.name: secret.hosts}
