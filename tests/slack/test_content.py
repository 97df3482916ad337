"""Slack's markup and blocks become text, whatever their shape or size."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tendril_bot.slack.inbound import content
from tendril_bot.slack.inbound.downloads import canvas_text

KINDS = ("rich_text", "rich_text_section", "rich_text_preformatted", "table", "button", "text", "link", "date", "image")
FIELDS = (
    *("text", "blocks", "attachments", "elements", "fields", "rows", "title", "title_link", "url", "style"),
    *("is_share", "from_url", "files", "id", "name", "message_blocks", "message", "user", "bot_id"),
)
PIECES = (
    "<",
    ">",
    "|",
    "`",
    "```",
    "<@U1",
    "<#C1|",
    "<http://a",
    "&amp;",
    "\n",
    " ",
    "a",
    "<!--",
    "<a b='",
    "</",
    "&#",
    "<![",
    "9",
)

values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.sampled_from(PIECES),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.builds(dict, st.dictionaries(st.sampled_from(FIELDS), inner, max_size=4), type=st.sampled_from(KINDS))
    ),
    max_leaves=12,
)


@pytest.mark.parametrize(
    ("wire", "typed"),
    [
        ("`<http://orders.id|orders.id>`", "`orders.id`"),
        (
            "```SELECT <http://o.id|o.id>\nFROM o -- <mailto:a@x.test|a@x.test>```",
            "```SELECT o.id\nFROM o -- a@x.test```",
        ),
        (
            "`curl <https://x.test/a?b=1&amp;c=2>` or `<tel:5550100|555-0100>`",
            "`curl https://x.test/a?b=1&c=2` or `555-0100`",
        ),
        ("open <http://README.md|README.md>", "open README.md"),
        ("` and <https://x.test/a|the docs>", "` and the docs (https://x.test/a)"),
    ],
)
def test_what_slack_made_a_link_of_is_given_as_it_was_typed(wire, typed):
    assert content.as_typed(wire) == typed


@given(st.lists(st.sampled_from(PIECES)).map("".join))
def test_any_text_that_slack_escaped_comes_back(typed):
    assert content.as_typed(typed.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")) == typed


@given(st.dictionaries(st.sampled_from(("text", "blocks", "attachments", "files", "user", "bot_id")), values))
def test_a_message_of_any_shape_is_read_and_keeps_its_own_text(message):
    own, quoted = content.without_quotes(message | {"text": "the words"})
    assert content.as_typed(content.wire_text(own)).startswith("the words")
    assert isinstance(content.wire_text(message | {"attachments": quoted}), str)
    assert all(isinstance(file, dict) for file in content.files_in(message))


@pytest.mark.parametrize("piece", PIECES)
def test_long_runs_are_read_to_their_end(piece):
    """Work that is not linear would take hours on these."""
    run = piece * (400_000 // len(piece))
    assert content.as_typed(f"{run} end").endswith("end")
    assert content.MENTION.findall(f"{run} <@U2>") == ["U2"]
    assert content.CHANNEL.findall(f"{run} <#C2>") == [("C2", "")]
    assert canvas_text(f"&#{run};<p>end</p>".encode()).endswith("end")


def test_nesting_past_the_limit_is_named():
    block = {"type": "text", "text": "deep"}
    for _ in range(5000):
        block = {"type": "rich_text", "elements": [block]}
    assert content.wire_text({"blocks": [block]}) == content.TOO_DEEP
