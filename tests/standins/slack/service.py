"""The Slack stand-in: its switches, its state and its default workspace."""

import asyncio
import itertools
from collections import defaultdict

from aiohttp import web

from ..server import Server
from .agents import Agents
from .chat import Chat
from .conversations import Conversations
from .delivery import Delivery
from .directory import Directory
from .files import Files
from .gate import Gate
from .interactions import Interactions
from .limits import Limits
from .people import People
from .reading import Reading
from .streams import Streams
from .views import Views

SCOPES = (
    "app_mentions:read",
    "channels:history",
    "channels:read",
    "chat:write",
    "commands",
    "files:read",
    "files:write",
    "groups:history",
    "groups:read",
    "im:history",
    "im:write",
    "mpim:history",
    "mpim:read",
    "reactions:read",
    "users:read",
)
# What an installation from the first manifest holds.
OLDER_SCOPES = tuple(scope for scope in SCOPES if not scope.startswith(("im:write", "mpim:", "reactions:")))


class Slack(
    People, Interactions, Reading, Delivery, Gate, Directory, Conversations, Chat, Streams, Agents, Views, Files, Server
):
    """Each switch below can be given as a keyword, or assigned while running."""

    rate_scale = 1  # Multiplies every rate limit; None turns them off.
    agent = False  # Whether the app is declared an agent.
    plan_blocks = True
    streaming = True
    echo = True  # Whether the bot's own posts, edits and deletions come back as events.
    outage = False  # While true, every HTTP call gets a 503.
    request_url = None  # Deliver here, signed, instead of over Socket Mode.
    page_limit = 1000
    distributed = False  # Outside the Marketplace, such an app reads 15 messages of history a minute.
    enterprise = None  # The id of an Enterprise Grid organisation that every workspace belongs to.
    stream_lifetime = 300
    trigger_lifetime = 3
    ack_timeout = 15  # How long an act waits. Slack's own 3 s is for tests to check, in `ack_latencies`.

    app_id = "A0TENDRIL"
    app_token = "xapp-1-dummy"
    signing_secret = "dummy-signing-secret"
    client_id = "1111.2222"
    client_secret = "dummy-client-secret"

    def __init__(self, scopes=SCOPES, **switches):
        assert all(name in vars(Slack) for name in switches), f"unknown switch in {list(switches)}"
        vars(self).update(switches)
        self.scopes = set(scopes)
        self.calls, self.violations, self.pings, self.unfurls, self.envelopes, self.faults = [], [], [], [], [], []
        self.users, self.channels, self.files, self.statuses = {}, {}, {}, {}
        self.action_tokens, self.prompts = {}, {}
        self.connects = 0
        self._tokens, self._codes, self._dms, self._messages, self._threads = {}, {}, {}, {}, {}
        self._hooks, self._triggers, self._homes, self._in_flight, self._on_ack = {}, {}, {}, {}, {}
        self._ephemerals, self._modals = defaultdict(list), defaultdict(list)
        self._sockets, self._silenced = [], []
        self._serial, self._clock, self._limits, self._changed = itertools.count(1), 0, Limits(), asyncio.Event()

        self.workspace = self.add_workspace("Example Co")
        self.bot = self.workspace.bot_user
        self.alice = self.add_user("Alice", tz="America/Denver")
        self.bob = self.add_user("Bob", tz="Europe/Berlin")
        self.admin = self.add_user("Ada", admin=True)
        self.guest = self.add_user("Gus", guest=True)
        self.outsider = self.add_user("Otto", outsider=True)
        self.general = self.add_channel("general")
        self.random = self.add_channel("random")
        self.private = self.add_channel("leads", private=True)

    @property
    def api_url(self):
        """The `base_url` for a Slack client."""
        return f"{self.url}/api/"

    @property
    def env(self):
        """The variables that point the bot at the default workspace."""
        tokens = {"SLACK_BOT_TOKEN": self.workspace.bot_token, "SLACK_APP_TOKEN": self.app_token}
        return tokens | {"SLACK_API_URL": self.api_url}

    def routes(self):
        return [
            web.route("*", "/api/{method}", self._serve_api),
            web.get("/link", self._serve_socket),
            web.post("/respond/{id}", self._serve_response_url),
            web.post("/files/{id}/upload", self._serve_upload),
            web.get("/files/{id}/download", self._serve_download),
        ]

    def _id(self, prefix):
        return f"{prefix}{next(self._serial):08}"
