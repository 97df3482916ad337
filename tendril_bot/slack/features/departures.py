"""When an owner is deactivated: what they kept stops, the admins and the channels are told, and someone takes over."""

from tendril_bot.domain import Json, Message, Refusal
from tendril_bot.schedules.notices import Notice
from tendril_bot.schedules.transfers import DEPARTURE, report_departure
from tendril_bot.slack.api.workspaces import Workspace
from tendril_bot.slack.bot import Bot
from tendril_bot.slack.inbound.content import MENTION
from tendril_bot.slack.interaction import Interaction, Listeners
from tendril_bot.work.clock import Job

CHECK_SECONDS = 3600


def register(on: Listeners) -> None:
    on.event("user_change", _on_user_change)
    on.operation(DEPARTURE, _look_into)


async def _on_user_change(bot: Bot, workspace: Workspace, body: Json) -> None:
    user = body["event"]["user"]
    workspace.directory.note_change(user)
    if user.get("deleted"):
        await report_departure(bot.services.store, workspace.id, user["id"])
    else:
        await bot.services.store.owners.delete_departure(workspace.id, user["id"])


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


async def take_over(click: Interaction, owner: str) -> None:
    if await click.workspace.directory.admits(owner, max_age=0):
        raise Refusal("That person is back. An admin can still use `/tendril transfer`.")
    await _hand_over(click, owner, click.person.id)


async def _hand_over(interaction: Interaction, owner: str, heir: str) -> None:
    caller = await interaction.in_private()
    await interaction.tell(await interaction.services.transfers.transfer_all(caller, owner, heir))


async def _look_into(bot: Bot, workspace: Workspace, report: Message, _body: Json) -> None:
    services = bot.services
    user = report.user
    if await workspace.directory.admits(user, max_age=0):
        await services.store.owners.delete_departure(workspace.id, user)
        return
    holdings = await services.transfers.holdings(workspace.id, user)
    admins = await workspace.directory.admins() if holdings.in_words() else []
    gone = f"{await workspace.directory.name(user)} is deactivated, or may no longer use me."
    words = f"{gone} Their schedules and secrets have stopped until someone takes them over. {holdings.in_words()}"
    notices = [Notice(admin, words, {"Take over": f"take_over:{user}"}) for admin in admins]
    for channel in {channel for schedule in holdings.schedules for channel in schedule.channels}:
        ids = ", ".join(str(schedule.id) for schedule in holdings.schedules if channel in schedule.channels)
        notices.append(Notice(channel, f"{gone} I have paused their schedules here ({ids}), and told the admins."))
    async with services.store.transaction(workspace.id):
        for schedule in await services.store.schedules.of_owner(workspace.id, user):
            await services.schedules.pause_for(schedule.caller, schedule, "owner_gone")
        if await services.store.owners.add_departure(workspace.id, user):
            for notice in notices:
                await notice.send(services.store, workspace.id)
