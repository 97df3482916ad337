"""Slash commands, clicks and forms."""

from .blockkit import TEXT_INPUTS
from .content import elements_of, options_of
from .errors import Refused, require
from .world import Message, Replies

# For each picker: the key of its value in a view's state, and the key of its initial value.
PICKERS = {
    "static_select": ("selected_option", "initial_option"),
    "radio_buttons": ("selected_option", "initial_option"),
    "multi_static_select": ("selected_options", "initial_options"),
    "checkboxes": ("selected_options", "initial_options"),
    "datepicker": ("selected_date", "initial_date"),
    "timepicker": ("selected_time", "initial_time"),
    "datetimepicker": ("selected_date_time", "initial_date_time"),
    "users_select": ("selected_user", "initial_user"),
    "multi_users_select": ("selected_users", "initial_users"),
    "multi_conversations_select": ("selected_conversations", "initial_conversations"),
    "file_input": ("files", ""),
    "channels_select": ("selected_channel", "initial_channel"),
    "conversations_select": ("selected_conversation", "initial_conversation"),
}


def pick(element, wanted):
    options = options_of(element)
    found = [option for option in options if wanted in (option["value"], option["text"]["text"])]
    assert found, f"no option {wanted!r} among {[option['value'] for option in options]}"
    return found[0]


def state_of(view):
    state = {}
    for block in view.blocks:
        for element in elements_of(block):
            kind = element["type"]
            if kind not in PICKERS and kind not in TEXT_INPUTS:
                continue
            key, initial = PICKERS.get(kind, ("value", "initial_value"))
            value = view.typed.get((block["block_id"], element["action_id"]), element.get(initial))
            value = value or ([] if key.endswith("s") else None)
            state.setdefault(block["block_id"], {})[element["action_id"]] = {"type": kind, key: value}
    return state


def fill(view, name, value):
    """Enter `value` in the input with this block id, action id or label."""
    inputs = [block for block in view.blocks if block["type"] == "input"]
    found = [b for b in inputs if name in (b["block_id"], b["element"]["action_id"], b["label"]["text"])]
    assert found, f"no input {name!r} among {list(view.inputs)}"
    block, element = found[0], found[0]["element"]
    key = PICKERS.get(element["type"], ("value",))[0]
    if value is not None and key == "selected_option":
        value = pick(element, value)
    elif value is not None and key == "selected_options":
        value = [pick(element, wanted) for wanted in value]
    elif value is not None and key == "value":
        value = str(value)
        assert len(value) <= element.get("max_length", 3000), f"{name!r} does not take that much text"
    elif key == "files":
        assert len(value) <= element.get("max_files", 10), f"{name!r} does not take that many files"
    view.typed[block["block_id"], element["action_id"]] = value
    return block


class Interactions:
    async def command(self, user, channel, text="", *, name="/tendril", wait=True):
        """Run a slash command and return its replies, once there is one or a modal has opened (if `wait`)."""
        user, channel = self.users[user], self.channels[channel]
        hook, trigger, seen = self._hook(user, channel), self._trigger(user), len(self._ephemerals[user])
        payload = {
            "command": name,
            "text": text,
            "team_id": user.workspace,
            "user_id": user,
            "user_name": user.name,
            "channel_id": channel,
            "channel_name": {"im": "directmessage", "group": "privategroup"}.get(channel.kind, channel.name),
            "is_enterprise_install": "false",
            "response_url": hook["url"],
            "trigger_id": trigger,
        }

        def on_ack(body):
            if body.get("text") or body.get("blocks"):
                self._respond(hook, body)

        await self._interact("slash_commands", payload, on_ack)
        replies, whispers = hook["replies"], self._ephemerals[user]
        if wait:
            await self.until(lambda: replies or whispers[seen:] or self._triggers[trigger]["used"])
            replies += [] if replies else whispers[seen:]
        return replies

    async def click(self, user, surface, target, *, index=0, wait=True):
        """Click the `index`th button or option with this label, action id or value; returns response_url replies."""
        controls = surface.controls
        found = [
            c for c in controls if target in (c.label, c.element["action_id"], (c.option or c.element).get("value"))
        ]
        assert found, f"no control {target!r} among {[control.label for control in controls]}"
        _, block, element, option = found[index]
        action = {key: element[key] for key in ("text", "value", "style") if key in element}
        if option:
            many = PICKERS.get(element["type"], ("",))[0] == "selected_options"
            action = {"selected_options": [option]} if many else {"selected_option": option}
            if not isinstance(surface, Message):
                surface.typed[block["block_id"], element["action_id"]] = [option] if many else option
        return await self._act(user, surface, block, element, action, wait)

    async def type(self, user, view, name, text, wait=True):
        """Type into a dispatch-action input, by block id, action id or label, and press Enter."""
        block = fill(view, name, text)
        assert block.get("dispatch_action"), f"{name!r} does not dispatch actions"
        await self._act(user, view, block, block["element"], {"value": text or None}, wait)

    async def submit(self, user, view, values=None):
        """Fill inputs by block id, action id or label, submit, and return the ack's payload ({} if empty)."""
        user, stack = self.users[user], self._modals[user]
        assert stack and view is stack[-1], "that is not the user's open modal"
        assert "submit" in view.body, "the modal has no submit button"
        for name, value in (values or {}).items():
            if isinstance(value, dict):
                # Uploads, by name.
                value = [
                    self._add_file(user.workspace, *file).wire(self.url) | {"user": user} for file in value.items()
                ]
            fill(view, name, value)
        state = state_of(view)
        for block in view.blocks:
            if block["type"] == "input" and not block.get("optional"):
                entry = state[block["block_id"]][block["element"]["action_id"]]
                assert any(v for k, v in entry.items() if k != "type"), f"Slack requires {block['block_id']!r}"

        def on_ack(body):
            match body.get("response_action"):
                case "errors":
                    errors = body.get("errors")
                    require(errors and errors.keys() <= view.inputs.keys(), "invalid_errors", f"not inputs: {errors}")
                case "update":
                    self._redraw(view, body.get("view"))
                case "push":
                    self._push(user, body.get("view"))
                case "clear":
                    stack.clear()
                case _ if view in stack:
                    stack.remove(view)

        payload = self._interaction("view_submission", user) | {"view": view.wire() | {"state": {"values": state}}}
        return await self._interact("interactive", payload | {"response_urls": []}, on_ack) or {}

    def close_modal(self, user):
        """Dismiss the top modal."""
        self._modals[user].pop()

    def _hook(self, user, channel, source=None):
        id = self._id("hook")
        self._hooks[id] = {"user": user, "channel": channel, "source": source, "uses": 0, "replies": Replies()}
        self._hooks[id]["url"] = f"{self.url}/respond/{id}"
        return self._hooks[id]

    def _interaction(self, type, user):
        return {
            "type": type,
            "team": {"id": user.workspace, "domain": "example"},
            "user": {"id": user, "username": user.name, "name": user.name, "team_id": user.team_id},
            "enterprise": None,
            "is_enterprise_install": False,
            "trigger_id": self._trigger(user),
        }

    async def _act(self, user, surface, block, element, action, wait):
        user, replies = self.users[user], Replies()
        action |= {"type": element["type"], "action_id": element["action_id"], "block_id": block["block_id"]}
        payload = self._interaction("block_actions", user) | {"actions": [action | {"action_ts": self._ts()}]}
        if isinstance(surface, Message):
            channel, private = surface.channel, surface.visible_to
            assert user.workspace == channel.workspace, "the user is in another workspace"
            assert (private or channel.user or user) == user, "the user cannot see that message"
            hook = self._hook(user, channel, surface)
            replies = hook["replies"]
            container = {"type": "message", "message_ts": surface.ts, "channel_id": channel}
            container |= {"is_ephemeral": bool(private)} | (
                {"thread_ts": surface.thread_ts} if surface.thread_ts else {}
            )
            name = {"im": "directmessage", "group": "privategroup"}.get(channel.kind, channel.name)
            payload |= {"container": container, "channel": {"id": channel, "name": name}, "response_url": hook["url"]}
            # Slack does not store ephemeral messages, so it cannot send one back.
            payload |= {"state": {"values": {}}} | ({} if private else {"message": surface.wire(self.url)})
        else:
            assert surface.user == user, "that is someone else's view"
            view = surface.wire() | {"state": {"values": state_of(surface)}}
            payload |= {"container": {"type": "view", "view_id": surface.id}, "view": view}
        await self._deliver([self._envelope("interactive", payload)], wait)
        return replies

    async def _interact(self, type, payload, on_ack):
        # Applied as the ack arrives, so that it precedes whatever the app does next.
        def handle(body):
            try:
                on_ack(body)
            except Refused as refusal:
                self.violations.append(f"ack: {refusal}")

        envelope = self._envelope(type, payload)
        self._on_ack[envelope] = handle
        await self._deliver([envelope], wait=True)
        return envelope.response
