"""What people do in Slack that the app hears of as events."""

from .conversations import SCOPE_PREFIX
from .world import File, User

# The field of a file that lists the places of each kind where it was shared.
SHARED_IN = {"channel": "channels", "group": "groups", "mpim": "groups", "im": "ims"}
SLACKBOT = {"name": "Slackbot", "bot": False}


class People:
    async def say(
        self,
        user,
        channel,
        text,
        thread_ts=None,
        *,
        files=(),
        blocks=None,
        only=None,
        times=1,
        wait=True,
        viewing=None,
        **fields,
    ):
        """Post `text`, in wire form, and return its ts. `only` is "message", "app_mention" or "none".

        `viewing` is the channel that the person has open beside an agent's DM.
        """
        assert only in (None, "message", "app_mention", "none")
        user, channel = self.users[user], self.channels[channel]
        workspace = channel.workspace
        assert user.workspace == workspace, "the user and the channel are in different workspaces"
        assert not thread_ts or (channel, thread_ts) in self._messages, f"no message {thread_ts} in {channel}"
        assert not user.deleted, "a deactivated person cannot post"
        self.join(user, channel)
        files = files.items() if isinstance(files, dict) else files
        files = [file if isinstance(file, File) else self._add_file(workspace, *file) for file in files]
        for file in files:
            file.fields.setdefault("user", user)
            file.fields.setdefault(SHARED_IN[channel.kind], []).append(channel)
        message = self._store(channel, user, thread_ts, text=text, blocks=blocks or [], files=files, fields=fields)
        events = {"message": self._message_event(message)}
        is_mention = channel.kind != "im" and f"<@{workspace.bot_user}" in text
        if viewing:
            assert self.agent and channel.kind == "im", "only an agent's DM says what the person is viewing"
            entity = {"type": "slack#/types/channel_id", "value": viewing, "team_id": workspace}
            events["message"]["app_context"] = {"entities": [entity]}
        if channel.kind == "im":
            events["message"]["action_token"] = self._action_token(user)
        if is_mention:
            shared = {key: value for key, value in events["message"].items() if key not in ("channel_type", "subtype")}
            events["app_mention"] = shared | {"type": "app_mention", "action_token": self._action_token(user)}
        if f"{SCOPE_PREFIX[channel.kind]}:history" not in self.scopes and channel.kind == "mpim":
            del events["message"]
        heard = [event for kind, event in events.items() if only in (None, kind) and channel.bot_member]
        envelopes = [self._event_envelope(workspace, event) for event in heard]
        for _ in range(times):
            await self._deliver(envelopes, wait)
        return message.ts

    async def mention(self, user, channel, text, thread_ts=None, **options):
        """`say`, with the bot's mention in front."""
        bot = self.channels[channel].workspace.bot_user
        return await self.say(user, channel, f"{bot.mention} {text}".strip(), thread_ts, **options)

    async def edit(self, channel, ts, text, wait=True, *, only=None):
        """The author edits a message. A mention that is new also comes as `app_mention`, unless `only` is given."""
        message = self._messages[channel, ts]
        previous = message.wire(self.url)
        message.text, message.fields = text, message.fields | {"edited": {"user": message.user, "ts": self._ts()}}
        event = self._change_event(message, "message_changed", previous, message=message.wire(self.url))
        workspace = message.channel.workspace
        await self.event(event, workspace, wait)
        mention = f"<@{workspace.bot_user}"
        if not only and message.channel.kind != "im" and mention in text and mention not in previous["text"]:
            again = {"type": "app_mention", "channel": channel, "event_ts": event["event_ts"]}
            await self.event(message.wire(self.url) | again, workspace, wait)

    async def delete(self, channel, ts, wait=True):
        """Someone deletes a message. One that has replies leaves a tombstone, which lasts as long as they do."""
        message = self._messages[channel, ts]
        if len(self._threads.get((channel, ts), ())) > 1:
            previous = message.wire(self.url)
            message.text = "This message was deleted."
            message.blocks = []
            message.files = []
            message.fields = {"subtype": "tombstone", "hidden": True, "user": "USLACKBOT", "thread_ts": ts}
            event = self._change_event(message, "message_changed", previous, message=message.wire(self.url))
            await self.event(event, message.channel.workspace, wait)
            return
        self._remove(message)
        event = self._change_event(message, "message_deleted", message.wire(self.url), deleted_ts=ts)
        await self.event(event, message.channel.workspace, wait)

    def _remove(self, message):
        super()._remove(message)
        left = self._threads.get((message.channel, message.thread_ts), ())
        if len(left) == 1 and left[0].fields.get("subtype") == "tombstone":
            super()._remove(left[0])

    def canvas(self, title, html):
        """A canvas to share. Slack serves it as HTML, whatever its description says."""
        file = self._add_file(self.workspace, title, html, "text/html")
        file.fields = {"mimetype": "application/vnd.slack-docs", "filetype": "quip", "mode": "quip"}
        return file

    def snippet(self, name, html):
        """A snippet of HTML to share. Slack describes it as plain text, and serves it as HTML."""
        file = self._add_file(self.workspace, name, html, "text/html")
        file.fields = {"mimetype": "text/plain", "filetype": "text", "mode": "snippet"}
        return file

    async def mail(self, channel, sender, subject, body):
        """A mail arrives at a channel's address. Slackbot posts it as a file, with no text. Returns its ts."""
        file = self._add_file(channel.workspace, subject, f"<p>{body}</p>", "text/html")
        file.fields = {"filetype": "email", "mode": "email", "subject": subject, "plain_text": body, "cc": []}
        file.fields |= {"from": [{"address": sender, "name": ""}], "attachments": [], "channels": [channel]}
        file.fields["to"] = [{"address": f"{channel.name}@example.test", "name": channel.name}]
        fields = {"user": "USLACKBOT", "bot_id": "B0EMAIL", "subtype": "file_share"}
        message = self._store(
            channel, User("USLACKBOT", **SLACKBOT, team_id=channel.workspace), files=[file], fields=fields
        )
        await self.event(self._message_event(message), channel.workspace)
        return message.ts

    def voice_clip(self, user, words):
        """A clip to share. Its description holds the start of Slack's transcript, and a WebVTT file holds all."""
        file = self._add_file(user.workspace, "audio_message.m4a", b"sound", "audio/mp4")
        captions = self._add_file(user.workspace, "file.vtt", f"WEBVTT\n\n00:00.000 --> 00:09.000\n- {words}\n")
        preview = {"content": words[:90], "has_more": len(words) > 90}
        file.fields = {"subtype": "slack_audio", "user": user, "vtt": captions.wire(self.url)["url_private"]}
        file.fields["transcription"] = {"status": "complete", "preview": preview}
        return file

    def forward(self, channel, ts):
        """The attachment that a message has when it forwards this one."""
        message = self._messages[channel, ts]
        files = [file.wire(self.url) for file in message.files]
        source = {"author_name": message.user.name, "channel_id": channel, "ts": ts}
        return {"is_share": True, "is_msg_unfurl": True, "text": message.text, "files": files} | source

    def write(self, user, channel, text, thread_ts=None, *, at=None, **fields):
        """Put a message in a channel's past, with no event, and return its ts. Write the oldest first."""
        now = self._clock
        message = self._store(self.channels[channel], self.users[user], thread_ts, text=text, fields=fields)
        if at is not None:
            self._remove(message)
            message.ts = f"{at:.6f}"
            self._messages[channel, message.ts] = message
            self._threads.setdefault((channel, message.thread_ts or message.ts), []).append(message)
            self._clock = now
        return message.ts

    async def react(self, user, channel, ts, emoji, *, times=1, wait=True):
        """Add a reaction. The app hears of it only with `reactions:read`, and only in its own channels."""
        message = self._messages[channel, ts]
        reactions = message.fields.setdefault("reactions", [])
        if all(reaction["name"] != emoji for reaction in reactions):
            reactions.append({"name": emoji, "users": []})
        reaction = next(reaction for reaction in reactions if reaction["name"] == emoji)
        reaction["users"] = list(dict.fromkeys([*reaction["users"], user]))
        reaction["count"] = len(reaction["users"])
        event = {"type": "reaction_added", "user": user, "reaction": emoji, "item_user": message.user}
        event |= {"item": {"type": "message", "channel": channel, "ts": ts}, "event_ts": self._ts()}
        if "reactions:read" in self.scopes and message.channel.bot_member:
            envelope = self._event_envelope(message.channel.workspace, event)
            for _ in range(times):
                await self._deliver([envelope], wait)

    def join(self, user, channel):
        """Add a member. Whoever speaks in a channel has joined it."""
        channel.joined.add(user)
        channel.left.discard(user)

    def leave(self, user, channel):
        channel.left.add(user)
        channel.joined.discard(user)

    def archive(self, channel):
        channel.archived = True

    def delete_channel(self, channel):
        channel.deleted = True

    def make_private(self, channel):
        """The channel keeps its id and members, and the app is sent nothing."""
        channel.kind = "group"

    async def deactivate(self, user, *, event=True, wait=True):
        """Deactivate an account. An app from the first manifest gets no event."""
        user.deleted = True
        if event:
            changed = {"type": "user_change", "user": self._user_object(user), "event_ts": self._ts()}
            await self.event(changed, user.workspace, wait)

    async def open_home(self, user, tab="home", wait=True):
        """Open the app's Home tab, and return the view once it has been published afresh."""
        before = getattr(self.home(user), "hash", None)
        event = {"type": "app_home_opened", "user": user, "channel": self.dm(user), "tab": tab, "event_ts": self._ts()}
        await self.event(event, self.users[user].workspace, wait)
        if wait and tab == "home":
            await self.until(lambda: getattr(self.home(user), "hash", None) != before)
        return self.home(user)

    async def native_stop(self, user, channel, thread_ts, wait=True):
        """Press Slack's own Stop, which shows only while the thread's status is `processing`."""
        assert self.statuses.get((channel, thread_ts)) == "processing", "Slack is not showing its Stop button"
        streams = [message for message in self.thread(channel, thread_ts) if message.streaming]
        for message in streams:
            message.stream["stopped"] = True
            self._end_stream(message, status=None)
        event = {"type": "agent_session_stopped", "channel": channel, "thread_ts": thread_ts, "user": user}
        event |= {"event_ts": self._ts(), "streaming_message_ts": [message.ts for message in streams]}
        await self.event(event, self.channels[channel].workspace, wait)

    async def uninstall(self, workspace=None, wait=True):
        """Remove the app from a workspace: its token stops working and `app_uninstalled` arrives."""
        workspace = workspace or self.workspace
        workspace.installed = False
        await self.event({"type": "app_uninstalled", "event_ts": self._ts()}, workspace, wait)

    async def revoke_tokens(self, workspace=None, wait=True):
        """Revoke a workspace's bot token: it stops working and `tokens_revoked` arrives."""
        workspace = workspace or self.workspace
        workspace.installed = False
        tokens = {"oauth": [], "bot": [workspace.bot_user]}
        await self.event({"type": "tokens_revoked", "tokens": tokens, "event_ts": self._ts()}, workspace, wait)
