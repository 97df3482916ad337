"""Who a Slack user is, and whether they may use the bot."""

import math
import time
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass

import structlog

from tendril_bot.domain import OPERATOR, Json, Person, Refusal
from tendril_bot.settings import Settings
from tendril_bot.slack.api.channels import Cache
from tendril_bot.slack.api.client import OUTAGE_ATTEMPTS, SlackClient, SlackFailure, SlackRefused, next_cursor

log = structlog.get_logger()

FRESH_SECONDS = 300
ROSTER_PAGE_SIZE = 500
ROSTER_PAGES = 20
MAX_SINGLE_LOOKUPS = 10
NAME_CHARS = 80
SLACKS_OWN_USERS = ("USLACKBOT", "USLACK")


@dataclass(frozen=True)
class Profile:
    id: str
    name: str
    real_name: str
    handle: str
    title: str
    timezone: str
    is_admin: bool
    is_guest: bool
    # They belong to another organisation.
    is_outsider: bool
    is_bot: bool
    is_active: bool

    @property
    def is_full_member(self) -> bool:
        return not (self.is_guest or self.is_outsider)

    @property
    def takes_messages(self) -> bool:
        return self.is_active and not (self.is_bot or self.is_outsider)


class Directory:
    def __init__(
        self,
        client: SlackClient,
        settings: Settings,
        team: str,
        enterprise: str | None,
        on_deactivated: Callable[[str], Awaitable[None]],
    ) -> None:
        self._client = client
        self._on_deactivated = on_deactivated
        self._settings = settings
        self._team = team
        self._enterprise = enterprise
        self._profiles: Cache[Profile] = Cache()
        self._roster: Cache[list[Profile]] = Cache()
        self._roster_failed_at = -math.inf
        self.is_roster_cut = False

    async def admit(self, user: str) -> Person:
        """Refuses guests and people from other organisations, unless a setting allows them."""
        try:
            profile = await self.profile(user)
        except SlackRefused as refusal:
            raise Refusal(
                f"I could not look you up in Slack ({refusal.code}). The operator can check with `tendril doctor`."
            ) from None
        if profile.is_outsider and not self._settings.allow_external:
            raise Refusal("Sorry, I can only work for people in the organisation that installed me.")
        if profile.is_guest and not self._settings.allow_guests:
            raise Refusal("Sorry, I am not available to guests in this workspace. A full member can ask me for you.")
        if not profile.is_active:
            raise Refusal("This was asked in the name of an account that is deactivated.")
        return Person(user, profile.name, profile.timezone, profile.is_admin, user in self._settings.auditors)

    async def admits(self, user: str, max_age: float) -> bool:
        """Looks the person up first, as `admit` would take any refusal of Slack's for a verdict on them."""
        try:
            await self.profile(user, max_age, attempts=1)
            await self.admit(user)
        except SlackRefused as refusal:
            if refusal.code != "user_not_found":
                raise
            return False
        except Refusal:
            return False
        return True

    async def profile(self, user: str, max_age: float = FRESH_SECONDS, attempts: int = OUTAGE_ATTEMPTS) -> Profile:
        """Gives the last known profile if Slack cannot give a newer one. Raises `SlackFailure` if none is known."""
        if not self._profiles.is_fresh(user, FRESH_SECONDS) and not self._client.limiter.has_room("users.info"):
            await self._read_roster_in_a_rush()
        known = self._profiles.last_known(user)

        async def look_up() -> Profile:
            if known:
                reply = await self._client.optional("users.info", user=user)
            else:
                reply = await self._client.call_with_retries("users.info", attempts=attempts, user=user)
            return self._profile_of(reply["user"])

        try:
            return await self._profiles.get(user, look_up, max_age)
        except SlackFailure as failure:
            if known is None:
                raise
            log.debug("an older profile is used", user=user, reason=str(failure))
            return known

    async def is_active(self, user: str) -> bool:
        """False only if Slack says that the account is deactivated. It is asked afresh, except in a rush."""
        if user == OPERATOR.id:
            return True
        try:
            profile = await self.profile(user, max_age=0, attempts=2)
        except SlackFailure as failure:
            log.warning("a person could not be looked up, and counts as active", user=user, reason=str(failure))
            return True
        if not profile.is_active:
            await self._on_deactivated(user)
        return profile.is_active

    async def name(self, user: str) -> str:
        """Gives way to the rate limit: an id will do."""
        if user == OPERATOR.id:
            return OPERATOR.name
        if not self._profiles.is_fresh(user, FRESH_SECONDS):
            with suppress(SlackFailure):
                reply = await self._client.optional("users.info", user=user)
                self._profiles.put(user, self._profile_of(reply["user"]))
        known = self._profiles.last_known(user)
        return known.name if known else user

    async def names(self, users: Iterable[str]) -> dict[str, str]:
        """Gives each user's name, or their id where Slack has no time to tell."""
        users = list(dict.fromkeys(users))
        if sum(not self._profiles.is_fresh(user, FRESH_SECONDS) for user in users) > MAX_SINGLE_LOOKUPS:
            await self._read_roster_in_a_rush()
        return {user: await self.name(user) for user in users}

    async def everyone(self) -> list[Profile]:
        """Gives the workspace's people and bots, deactivated ones included. Raises `SlackFailure`."""
        roster = await self._roster.get("", self._look_up_roster, FRESH_SECONDS)
        return [self._profiles.last_known(profile.id) or profile for profile in roster]

    async def guests_among(self, users: frozenset[str]) -> frozenset[str]:
        """Gives those who are not known to be full members. Raises `SlackFailure`.

        The roster lacks whoever has just joined, and the rest of a very large workspace. A few are looked up.
        """
        await self.everyone()
        unknown = [user for user in users if self._profiles.last_known(user) is None]
        for user in unknown[:MAX_SINGLE_LOOKUPS]:
            await self.name(user)
        profiles = filter(None, map(self._profiles.last_known, users))
        return users - {profile.id for profile in profiles if profile.is_full_member or not profile.is_active}

    async def admins(self) -> list[str]:
        """Gives the active admins: first those that the settings name, then the workspace's own."""
        admins = [user for user in self._settings.admins if await self._is_active_here(user)]
        try:
            admins += [profile.id for profile in await self.everyone() if profile.is_admin and profile.is_active]
        except SlackFailure as failure:
            log.warning("the workspace's admins could not be listed", reason=str(failure))
        return list(dict.fromkeys(admins))

    def note_change(self, user: Json) -> None:
        """Keeps a user as an event describes them. Events can come out of order, so the next use asks Slack again."""
        self._profiles.drop(user["id"])
        self._profiles.put(user["id"], self._profile_of(user), at=-math.inf)

    async def _is_active_here(self, user: str) -> bool:
        """The settings name the admins of every workspace, and Slack does not know those of the others."""
        try:
            return (await self.profile(user, attempts=2)).is_active
        except SlackFailure:
            return False

    async def _read_roster_in_a_rush(self) -> None:
        """Slack allows 100 look-ups a minute, so one call for everybody keeps answers from waiting."""
        if time.monotonic() - self._roster_failed_at < FRESH_SECONDS:
            return
        try:
            await self._roster.get("", self._look_up_roster, FRESH_SECONDS)
        except SlackFailure as failure:
            self._roster_failed_at = time.monotonic()
            log.warning("the roster could not be read, so people are looked up one by one", reason=str(failure))

    async def _look_up_roster(self) -> list[Profile]:
        asked_at = time.monotonic()
        pages = self._client.pages("users.list", max_pages=ROSTER_PAGES, limit=ROSTER_PAGE_SIZE, team_id=self._team)
        read = [page async for page in pages]
        self.is_roster_cut = next_cursor(read[-1]) is not None
        roster = [self._profile_of(user) for page in read for user in page["members"]]
        for profile in roster:
            self._profiles.put(profile.id, profile, asked_at)
        return roster

    def _profile_of(self, user: Json) -> Profile:
        details = user.get("profile") or {}
        grid = user.get("enterprise_user") or {}
        is_on_our_grid = bool(self._enterprise) and grid.get("enterprise_id") == self._enterprise
        # On Enterprise Grid, `team_id` is any one of a person's workspaces.
        is_in_workspace = user.get("team_id", self._team) == self._team or self._team in grid.get("teams", ())
        is_outsider = bool(user.get("is_stranger")) or not (is_in_workspace or is_on_our_grid)
        runs_workspace = is_in_workspace and (user.get("is_admin") or user.get("is_owner"))
        runs_grid = is_on_our_grid and (grid.get("is_admin") or grid.get("is_owner"))
        real_name = details.get("real_name") or user.get("real_name") or ""
        return Profile(
            id=user["id"],
            name=details.get("display_name") or real_name or user.get("name") or user["id"],
            real_name=real_name,
            handle=user.get("name") or "",
            title=details.get("title") or "",
            timezone=user.get("tz") or "UTC",
            is_admin=user["id"] in self._settings.admins or (bool(runs_workspace or runs_grid) and not is_outsider),
            is_guest=bool(user.get("is_restricted") or user.get("is_ultra_restricted")),
            is_outsider=is_outsider,
            is_bot=bool(user.get("is_bot")) or user["id"] in SLACKS_OWN_USERS,
            is_active=not user.get("deleted"),
        )
