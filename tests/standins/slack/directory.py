"""Workspaces, people and channels, and the methods that look them up."""

import base64
from datetime import datetime
from zoneinfo import ZoneInfo

from .errors import refuse_if
from .gate import flag, method
from .world import Channel, User, Workspace

SCOPE_PREFIX = {"channel": "channels", "group": "groups", "im": "im"}


class Directory:
    def add_workspace(self, name):
        """Another workspace, with its own `.bot_token` and `.bot_user`."""
        id = self._id("T")
        workspace = Workspace(id, name=name, bot_token=f"xoxb-dummy-{id}", installed=True, names={})
        workspace.bot_user = self.add_user("Tendril", workspace, bot=True)
        workspace.bot_id = f"B{workspace.bot_user[1:]}"
        self._tokens[workspace.bot_token] = workspace
        return workspace

    def add_user(
        self, name, workspace=None, *, tz="UTC", admin=False, owner=False, guest=False, outsider=False, bot=False
    ):
        """A person or another bot; an outsider belongs to another organisation."""
        id, workspace = self._id("U"), workspace or self.workspace
        roles = {"admin": admin or owner, "owner": owner, "guest": guest, "bot": bot}
        team_id = "T0ELSEWHERE" if outsider else workspace.id
        self.users[id] = User(id, name=name, workspace=workspace, team_id=team_id, tz=tz, mention=f"<@{id}>", **roles)
        workspace.names[id] = name
        return self.users[id]

    def add_channel(self, name, workspace=None, *, private=False, bot_member=True, shared=False):
        """A channel. A private one has a C id too, as in today's Slack."""
        kind = "group" if private else "channel"
        return self._add_channel("C", name, workspace or self.workspace, kind, bot_member, shared, None)

    def dm(self, user):
        """The DM channel between `user` and the bot."""
        if user not in self._dms:
            user = self.users[user]
            self._dms[user] = self._add_channel("D", user.name, user.workspace, "im", True, False, user)
        return self._dms[user]

    def oauth_code(self, workspace=None, user=None):
        """A single-use code that installs the app into `workspace`."""
        code = self._id("code")
        self._codes[code] = (workspace or self.workspace, user or self.admin)
        return code

    def _add_channel(self, prefix, name, workspace, kind, bot_member, shared, user):
        id = self._id(prefix)
        state = {"bot_member": bot_member, "shared": shared, "archived": False}
        self.channels[id] = Channel(id, name=name, workspace=workspace, kind=kind, user=user, **state)
        workspace.names[id] = name
        return self.channels[id]

    def _user(self, workspace, id):
        refuse_if(id not in self.users or self.users[id].workspace != workspace, "user_not_found")
        return self.users[id]

    def _channel(self, workspace, id, member=True):
        channel = self.channels.get(id)
        refuse_if(not channel or channel.workspace != workspace, "channel_not_found")
        refuse_if(not channel.bot_member and channel.kind == "group", "channel_not_found")
        refuse_if(not channel.bot_member and member, "not_in_channel")
        return channel

    @method("auth.test")
    def _auth_test(self, workspace, args):
        bot = {"user": "tendril", "user_id": workspace.bot_user, "bot_id": workspace.bot_id}
        return bot | {
            "url": f"{self.url}/",
            "team": workspace.name,
            "team_id": workspace,
            "is_enterprise_install": False,
        }

    @method("bots.info", "users:read")
    def _bots_info(self, workspace, args):
        user = self._user(workspace, f"U{args['bot'][1:]}")
        return {"bot": {"id": args["bot"], "name": user.name, "user_id": user}}

    @method("oauth.v2.access")
    def _oauth_access(self, _, args):
        given = (args.get("client_id"), args.get("client_secret"))
        client_id, secret = base64.b64decode(args["basic"]).decode().split(":", 1) if args.get("basic") else given
        refuse_if(client_id != self.client_id, "invalid_client_id")
        refuse_if(secret != self.client_secret, "bad_client_secret")
        refuse_if(args.get("code") not in self._codes, "invalid_code")
        workspace, user = self._codes.pop(args["code"])
        workspace.installed = True
        return {
            "app_id": self.app_id,
            "access_token": workspace.bot_token,
            "token_type": "bot",
            "scope": ",".join(sorted(self.scopes)),
            "bot_user_id": workspace.bot_user,
            "team": {"id": workspace, "name": workspace.name},
            "enterprise": None,
            "is_enterprise_install": False,
            "authed_user": {"id": user},
        }

    @method("users.list", "users:read")
    def _users_list(self, workspace, args):
        members = [user for user in self.users.values() if user.team_id == workspace]
        start = int(args.get("cursor") or 0)
        end = start + min(int(args.get("limit") or 1000), self.page_limit)
        page = [self._users_info(workspace, {"user": user})["user"] for user in members[start:end]]
        return {"members": page, "response_metadata": {"next_cursor": str(end) if end < len(members) else ""}}

    @method("users.info", "users:read")
    def _users_info(self, workspace, args):
        user = self._user(workspace, args["user"])
        return {
            "user": {
                "id": user,
                "team_id": user.team_id,
                "name": user.name.lower().replace(" ", "."),
                "real_name": user.name,
                "profile": {"real_name": user.name, "display_name": user.name, "team": user.team_id},
                "tz": user.tz,
                "tz_offset": int(datetime.now(ZoneInfo(user.tz)).utcoffset().total_seconds()),
                "deleted": False,
                "is_admin": user.admin,
                "is_owner": user.owner,
                "is_restricted": user.guest,
                "is_ultra_restricted": False,
                "is_bot": user.bot,
            }
        }

    @method("conversations.info")
    def _conversations_info(self, workspace, args):
        channel = self._channel(workspace, args["channel"], member=False)
        self._need(f"{SCOPE_PREFIX[channel.kind]}:read")
        info = {"id": channel, "is_im": channel.kind == "im", "is_archived": channel.archived}
        if channel.kind == "im":
            return {"channel": info | {"user": channel.user}}
        info |= {"name": channel.name, "is_channel": True, "is_mpim": False, "is_private": channel.kind == "group"}
        return {"channel": info | {"is_member": channel.bot_member, "is_ext_shared": channel.shared}}

    @method("conversations.open", "im:write")
    def _conversations_open(self, workspace, args):
        return {"channel": {"id": self.dm(self._user(workspace, args["users"]))}}

    @method("conversations.replies")
    def _conversations_replies(self, workspace, args):
        channel = self._channel(workspace, args["channel"])
        self._need(f"{SCOPE_PREFIX[channel.kind]}:history")
        refuse_if((channel, args["ts"]) not in self._messages, "thread_not_found")
        first, *replies = self._threads.get((channel, args["ts"])) or [self._messages[channel, args["ts"]]]
        root = first.wire(self.url) | ({"thread_ts": first.ts, "reply_count": len(replies)} if replies else {})
        page = self._page(replies, args, 1000)
        return page | {"messages": [root, *page["messages"]]}

    @method("conversations.history")
    def _conversations_history(self, workspace, args):
        channel = self._channel(workspace, args["channel"])
        self._need(f"{SCOPE_PREFIX[channel.kind]}:history")
        return self._page([m for m in reversed(self.messages(channel)) if not m.thread_ts], args, 100)

    def _page(self, messages, args, default_limit):
        oldest, latest = float(args.get("oldest") or 0), float(args.get("latest") or "inf")
        edges = (oldest, latest) if flag(args.get("inclusive")) else ()
        messages = [
            message for message in messages if oldest < float(message.ts) < latest or float(message.ts) in edges
        ]
        start = int(args.get("cursor") or 0)
        end = start + min(int(args.get("limit") or default_limit), self.page_limit)
        more = end < len(messages)
        page = {"messages": [message.wire(self.url) for message in messages[start:end]], "has_more": more}
        return page | ({"response_metadata": {"next_cursor": str(end)}} if more else {})
