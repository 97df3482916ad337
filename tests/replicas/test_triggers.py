"""Triggers, where Slack hands each event to any of the replicas."""

import pytest

from tests.schedules.scheduling import ANY_MESSAGE, schedule, settled_firings
from tests.slack.team import make

pytestmark = pytest.mark.outside

REPORT = "await fetch(`${args.url}/${args.event?.ts}`); console.log('Seen.');"


async def test_two_replicas_fire_once_for_each_message_and_share_the_cap(cluster, world, slack, site):
    replicas = [await cluster.add(trigger_burst=6), await cluster.add(trigger_burst=6)]
    pager = slack.add_user("Pager", bot=True)
    await make(world, slack.alice, slack.general, "report", REPORT, {"url": site.url})
    await schedule(world, slack.alice, slack.general, tool="report", args={"url": site.url}, on=ANY_MESSAGE)
    site.hits.clear()

    # Slack sends each event three times at once, to the two connections in turn.
    assert slack.connections == len(replicas)
    alerts = []
    for batch in range(2):
        alerts += [await slack.say(pager, slack.general, f"alert {batch}.{n}", times=3, wait=False) for n in range(4)]
        await slack.until(lambda: not slack.unacked)
        await settled_firings(replicas[0])
    assert await settled_firings(replicas[0]) == 6
    answers = [[each.markdown for each in slack.replies(slack.general, ts) if each.markdown] for ts in alerts]
    assert answers[:4] == [["Seen."]] * 4
    assert sorted(answers[4:]) == [[], [], ["Seen."], ["Seen."]]
    assert len({path for _, path, _ in site.hits}) == len(site.hits) == 6
    assert sum("reached its cap" in each.shown for each in slack.messages(slack.general)) == 1
