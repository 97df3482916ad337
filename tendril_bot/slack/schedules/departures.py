"""When an owner is deactivated: what they kept stops, the admins and the channels are told, and someone takes over."""

from slack_bolt.async_app import AsyncApp

from tendril_bot.domain import Json, Message, Refusal, is_person
from tendril_bot.schedules.transfers import DEPARTURE, Holdings
from tendril_bot.slack.bot import Bot
from tendril_bot.slack.delivery.place import Address
from tendril_bot.slack.inbound.content import MENTION
from tendril_bot.slack.listeners.interaction import Interaction, handled_from_inbox
from tendril_bot.slack.schedules.channels import is_admitted
from tendril_bot.slack.views import blocks
from tendril_bot.slack.views.markdown import escape
from tendril_bot.store.deliveries import Post
from tendril_bot.work.clock import Job

CHECK_SECONDS = 3600


def register(app: AsyncApp, bot: Bot) -> None:
    app.action("take_over")(handled_from_inbox(bot, "take_over", _take_over))
    bot.operations[DEPARTURE] = lambda message: _look_into(bot, message)


def owners_job(bot: Bot) -> Job:
    """Slack does not promise an event for each deactivation. The directory reports those that it finds."""

    async def check() -> None:
        for team, owner in await bot.services.store.owners.all():
            workspace = await bot.workspaces.get(team)
            if workspace and await workspace.directory.is_active(owner):
                await bot.services.store.owners.delete_departure(team, owner)

    return Job(CHECK_SECONDS, check)


async def transfer_command(command: Interaction, rest: str) -> None:
    named = MENTION.sub(r" \1 ", command.body["text"]).split()[1:]
    people = [word for word in named if word.lower() not in ("from", "to")]
    if len(people) != 2:
        raise Refusal("Name two people, as in `/tendril transfer @Ana @Ben`. For someone deactivated, give their id.")
    await _hand_over(command, *people)


async def _take_over(click: Interaction) -> None:
    if await is_admitted(click.workspace, click.value, max_age=0):
        raise Refusal("That person is back. An admin can still use `/tendril transfer`.")
    await _hand_over(click, click.value, click.person.id)


async def _hand_over(interaction: Interaction, owner: str, heir: str) -> None:
    caller = await interaction.in_private()
    await interaction.tell(await interaction.services.transfers.transfer_all(caller, owner, heir))


async def _look_into(bot: Bot, report: Message) -> None:
    services = bot.services
    user = report.user
    workspace = await bot.workspaces.get(report.session.workspace)
    if workspace is None:
        return
    if await is_admitted(workspace, user, max_age=0):
        await services.store.owners.delete_departure(workspace.id, user)
        return
    holdings = await services.transfers.holdings(workspace.id, user)
    admins = await workspace.directory.admins() if holdings.in_words() else []
    gone = f"{await workspace.directory.name(user)} is deactivated, or may no longer use me."
    async with services.store.transaction(workspace.id):
        for schedule in await services.store.schedules.of_owner(workspace.id, user):
            await services.schedules.pause_for(schedule.caller, schedule, "owner_gone")
        if await services.store.owners.add_departure(workspace.id, user):
            news = {admin: _for_admins(gone, holdings, user) for admin in admins} | _for_channels(gone, holdings)
            await bot.outbox.send(
                [
                    Address(report.session, user, place, may_redirect=False).delivery_of(Post(message=message))
                    for place, message in news.items()
                ]
            )


def _for_admins(gone: str, holdings: Holdings, user: str) -> Json:
    words = f"{gone} Their schedules and secrets have stopped until someone takes them over. {holdings.in_words()}"
    return _message(words, blocks.actions(blocks.button("Take over", "take_over", user, style="primary")))


def _for_channels(gone: str, holdings: Holdings) -> dict[str, Json]:
    """A channel hears of the schedules that were set up in it, or that post in it."""
    ids: dict[str, list[str]] = {}
    for schedule in holdings.schedules:
        for place in {schedule.session.channel, schedule.to}:
            if place and not is_person(place):
                ids.setdefault(place, []).append(str(schedule.id))
    words = "{} I have paused their schedules here ({}), and asked the admins to take them over."
    return {channel: _message(words.format(gone, ", ".join(numbers))) for channel, numbers in ids.items()}


def _message(words: str, *more: Json) -> Json:
    return {"text": blocks.fallback(words), "blocks": [blocks.marked(blocks.section(escape(words))), *more]}
