"""Streamed messages."""

import time

from .blockkit import expanded_count
from .content import MARKS
from .errors import refuse_if, require
from .gate import method

STATUSES = ("processing", "active", "suspended", "closed")


class Streams:
    def expire_streams(self):
        """End every open stream, as Slack does about five minutes after it starts."""
        for message in self._messages.values():
            if message.streaming:
                self._end_stream(message)

    def _is_streaming(self, message):
        if message.streaming and time.monotonic() - message.stream["started"] > self.stream_lifetime:
            self._end_stream(message)
        return message.streaming

    def _end_stream(self, message, status="active"):
        message.streaming = False
        for block in message.blocks:
            if block["type"] == "task_card" and block["status"] == "in_progress":
                block["status"] = "error"
        if self.agent and status:
            self.statuses[message.channel, message.thread_ts] = status

    def _grown(self, blocks, stream, args):
        """`blocks` with this call's chunks added; nothing changes if the call is refused."""
        require(not (args.get("markdown_text") and args.get("chunks")), "cannot_provide_both_markdown_text_and_chunks")
        mode = next((key for key in ("markdown_text", "chunks") if args.get(key)), None)
        require(not mode or stream.setdefault("mode", mode) == mode, "streaming_mode_mismatch")
        chunks = [{"type": mode, "text": args[mode]}] if mode == "markdown_text" else args.get("chunks", [])
        blocks = [dict(block) for block in blocks]
        for chunk in chunks:
            if chunk["type"] == "markdown_text":
                if not blocks or blocks[-1]["type"] != "markdown":
                    blocks.append({"type": "markdown", "text": ""})
                blocks[-1]["text"] += chunk["text"]
            elif chunk["type"] == "task_update":
                require(chunk["status"] in MARKS, "invalid_chunks", "unknown task status")
                card = next((block for block in blocks if block.get("task_id") == chunk["id"]), None)
                if not card:
                    blocks.append(card := {"type": "task_card", "task_id": chunk["id"]})
                card.update(title=chunk["title"], status=chunk["status"])
                card.update({key: card.get(key, "") + chunk[key] for key in ("details", "output") if key in chunk})
            elif chunk["type"] == "plan_update":
                blocks = [{"type": "plan", "title": chunk["title"]}, *(b for b in blocks if b["type"] != "plan")]
            else:
                require(chunk["type"] == "blocks", "invalid_chunks", f"unknown chunk type {chunk['type']}")
                blocks += self._blocks(chunk["blocks"])
        texts = [block["text"] for block in blocks if block["type"] == "markdown"]
        cards = [str(block.get(key, "")) for block in blocks for key in ("title", "details", "output")]
        require(len("".join(texts + cards).encode()) <= 11_000, "msg_too_long", "a stream holds about 11,000 bytes")
        require(len(blocks) + sum(expanded_count(text) - 1 for text in texts) <= 50, "msg_blocks_too_many")
        return {"blocks": blocks, "text": "".join(texts)}

    def _open_stream(self, workspace, args):
        message = self._own_message(workspace, args, "message_not_owned_by_app")
        refuse_if(message.stream and message.stream.get("stopped"), "stopped_by_user")
        refuse_if(not self._is_streaming(message), "message_not_in_streaming_state")
        return message

    @method("chat.startStream", "chat:write")
    def _start_stream(self, workspace, args):
        refuse_if(not self.streaming, "channel_type_not_supported")
        channel = self._channel(workspace, args["channel"])
        require("reply_broadcast" not in args, "invalid_arguments", "a stream cannot be broadcast")
        require(args.get("thread_ts"), "invalid_thread_ts")
        refuse_if((channel, args["thread_ts"]) not in self._messages, "invalid_thread_ts")
        if channel.kind != "im":
            require(args.get("recipient_user_id"), "missing_recipient_user_id")
            require(args.get("recipient_team_id"), "missing_recipient_team_id")
            team = self._user(workspace, args["recipient_user_id"]).team_id
            require(args["recipient_team_id"] == team, "user_not_found", "recipient_team_id is not the user's own team")
        stream = {"started": time.monotonic()}
        message = self._post(channel, args["thread_ts"], streaming=True, stream=stream, **self._grown([], stream, args))
        if self.agent:
            self.statuses[channel, message.thread_ts] = "processing"
        return {"channel": channel, "ts": message.ts}

    @method("chat.appendStream", "chat:write")
    def _append_stream(self, workspace, args):
        message = self._open_stream(workspace, args)
        require(args.get("markdown_text") or args.get("chunks"), "no_text")
        vars(message).update(self._grown(message.blocks, message.stream, args))
        self._notice(message)
        return {"channel": message.channel, "ts": message.ts}

    @method("chat.stopStream", "chat:write")
    def _stop_stream(self, workspace, args):
        message, status = self._open_stream(workspace, args), args.get("session_status", "active")
        require(status in STATUSES, "invalid_arguments", "unknown session_status")
        grown = self._grown(message.blocks, message.stream, args)
        grown["blocks"] += self._blocks(args.get("blocks", []))
        self._rewrite(message, fields={key: args[key] for key in args.keys() & {"metadata"}}, **grown)
        self._end_stream(message, status)
        return {"channel": message.channel, "ts": message.ts, "message": message.wire(self.url)}
