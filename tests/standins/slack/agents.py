"""What Slack offers an agent: search with an event's token, a thread's status, and suggested prompts."""

from .blockkit import check_size
from .errors import refuse_if, require
from .gate import flag, method
from .streams import STATUSES

SEARCH_PAGE = 20


class Agents:
    def _action_token(self, user):
        token = self._id("dummy-action-token-")
        self.action_tokens[token] = user
        return token

    @method("assistant.search.context", "search:read.public")
    def _search(self, workspace, args):
        """Finds messages with every word of one of the query's `OR` parts, also where the bot is no member."""
        asker = self.action_tokens.get(args.get("action_token"))
        refuse_if(not asker or asker.workspace != workspace, "invalid_action_token")
        refuse_if(asker.guest or asker.team_id != workspace, "feature_not_enabled")
        refuse_if(args.get("channel_types", "public_channel") != "public_channel", "missing_scope")
        limit = int(args.get("limit", SEARCH_PAGE))
        require(0 < limit <= SEARCH_PAGE, "invalid_arguments", f"a page holds at most {SEARCH_PAGE} results")
        alternatives = [part.casefold().split() for part in args["query"].split(" OR ")]
        found = [
            message
            for message in reversed(self._messages.values())
            if message.channel.workspace == workspace
            and message.channel.kind == "channel"
            and (flag(args.get("include_bots")) or not message.user.bot)
            and int(args.get("after", 0)) <= float(message.ts) <= int(args.get("before", 2**40))
            and any(all(word in message.text.casefold() for word in words) for words in alternatives)
        ]
        page = self._slice("messages", [self._hit(message) for message in found], args | {"limit": limit})
        return {"results": {"messages": page.pop("messages")}} | page

    def _hit(self, message):
        return {
            "content": message.text,
            "author_user_id": message.user,
            "author_name": message.user.name,
            "is_author_bot": message.user.bot,
            "channel_id": message.channel,
            "channel_name": message.channel.name,
            "message_ts": message.ts,
            "permalink": f"{self.url}/archives/{message.channel}/p{message.ts.replace('.', '')}",
        }

    @method("agents.sessions.setStatus", "chat:write")
    def _set_status(self, workspace, args):
        refuse_if(not self.agent, "not_agent_app")
        require(args.get("thread_ts"), "thread_ts_required")
        require(args["status"] in STATUSES, "invalid_status")
        require(len(args.get("title", "")) <= 200, "invalid_arguments", "title is limited to 200 characters")
        channel = self._channel(workspace, args["channel_id"], member=False)
        refuse_if(not channel.bot_member, "not_authorized")
        self.statuses[channel, args["thread_ts"]] = args["status"]
        return {}

    @method("assistant.threads.setSuggestedPrompts", "assistant:write")
    def _suggest(self, workspace, args):
        refuse_if(not self.agent, "not_agent_app")
        check_size(args["prompts"], 4, "prompts", list)
        require(all(prompt.keys() == {"title", "message"} for prompt in args["prompts"]), "invalid_arguments")
        self.prompts[self._channel(workspace, args["channel_id"])] = args["prompts"]
        return {}
