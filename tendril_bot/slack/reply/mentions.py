"""Mentions in outgoing Markdown: a few people may be pinged, and everyone else is shown by name."""

import re
from collections.abc import Collection

from tendril_bot.domain import is_person
from tendril_bot.slack.api.directory import NAME_CHARS
from tendril_bot.slack.api.workspaces import Workspace
from tendril_bot.slack.views.markdown import defuse

# Bounds the look-ups for one text.
MAX_NAMES = 300
# It spans no white space, so that a stream's words come out as the whole answer's do.
_REFERENCE = re.compile(r"<[@#]([UWCG][A-Z0-9]{2,})(?:\|[^<>\s]*)?>")
# People choose their own names, so only what cannot be markup or an address is kept.
_NOT_IN_A_NAME = re.compile(r"[\\`*_~\[\]<>|&:/@#]|\.(?=\w)")


class Mentions:
    def __init__(self, workspace: Workspace, may_ping: Collection[str]) -> None:
        self._workspace = workspace
        self._may_ping = may_ping
        # A name once given stays, since a stream cannot take it back.
        self._names: dict[str, str] = {}

    async def written(self, markdown: str) -> str:
        """Gives the text as it is posted."""
        named = dict.fromkeys(_REFERENCE.findall(markdown))
        new = [each for each in named if each not in self._may_ping and each not in self._names]
        new = new[: MAX_NAMES - len(self._names)]
        found = await self._workspace.directory.names(filter(is_person, new))
        for each in new:
            name = found[each] if is_person(each) else await self._workspace.channels.public_name(each)
            self._names[each] = "" if name == each else " ".join(_NOT_IN_A_NAME.sub(" ", name[:NAME_CHARS]).split())
        return defuse(_REFERENCE.sub(self._shown, markdown), self._may_ping)

    def _shown(self, reference: re.Match[str]) -> str:
        target = reference[1]
        if target in self._may_ping:
            return f"<@{target}>"
        name = self._names.get(target)
        if is_person(target):
            return name or "someone"
        return f"#{name}" if name else "another channel"
