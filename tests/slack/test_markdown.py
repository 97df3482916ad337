"""Splitting and defusing, for any text."""

import re
from copy import deepcopy

from hypothesis import example, given, settings
from hypothesis import strategies as st

from tendril_bot.slack.reply.answer import answer_message
from tendril_bot.slack.views import blocks
from tendril_bot.slack.views.markdown import PART_BYTES, defuse, escape, narrowed, seam, split
from tendril_bot.slack.views.mrkdwn import bare_text, forms_of, sections, without_markdown
from tests.standins.slack.blockkit import checked_blocks
from tests.standins.slack.content import mentions

PIECES = ["```", "```py\n", "~~~\n", "\n", "\n\n", " ", "| a | b |\n", "|---|---|\n", "# Title\n", "---\n", "é", "😀"]
PIECES += ["<", "!", "@", "#", ">", "&", "<!channel>", "<@U1>", "<@U2|x y>", "<!subteam^S1>", "@here", "&lt;"]
PIECES += ["**", "*", "`", "~~", "[", "](https://x.test)", "\\", "here", "channel>", "U2>"]
RUNS = [*" \t\n`~|-:*_=#[]()<@!&\\a", "", "#\n", "<@", "[a](", "**a", "| ", "|\n", "<http://", "- "]
piece = st.one_of(st.sampled_from(PIECES), st.text(max_size=20))
short = st.lists(piece, max_size=30).map("".join)
long = st.lists(st.tuples(short, st.sampled_from([1, 1, 40, 400])), max_size=6).map(
    lambda runs: "".join(a * b for a, b in runs)
)
LIVE = re.compile(r"<[@#]|<!(channel|here|everyone|subteam|group)|(?<!\w)@(here|channel|everyone)\b")


@given(short)
def test_nothing_live_survives(text):
    assert not LIVE.search(defuse(text))
    assert not LIVE.search(escape(text))
    assert not LIVE.search(defuse(text, {"U1"}).replace("<@U1>", " "))


@given(short, short)
def test_text_cut_at_white_space_defuses_the_same(head, tail):
    assert defuse(f"{head} {tail}", {"U1"}) == defuse(head, {"U1"}) + defuse(f" {tail}", {"U1"})


def test_ordinary_markdown_is_untouched():
    text = "<!DOCTYPE html> a < b && [x](https://x.test/?a=1&b=2) me@here.test <@U1>"
    assert defuse(text, {"U1"}) == text


@settings(max_examples=150)
@given(long)
def test_parts_fit_and_hold_all_the_text_in_order(text):
    parts = split(defuse(text))
    assert all(part.strip() and len(part.encode()) <= PART_BYTES + 1001 for part in parts)
    remaining = iter("".join(parts))
    assert all(character in remaining for character in "".join(defuse(text).split()))


@given(
    st.lists(st.sampled_from(["word " * 300 + "\n", "```py\n" + "code\n" * 900 + "```\n", "# Title\n" * 9]), max_size=9)
)
def test_well_formed_markdown_splits_into_well_formed_parts_and_doubles_nothing(sections):
    text = "".join(sections)
    parts = split(text)
    assert [seam(part).closer for part in parts] == [""] * len(parts)
    assert re.findall("word|code|Title", "".join(parts)) == re.findall("word|code|Title", text)
    assert all(part.count("# Title") < 25 for part in parts)


@settings(max_examples=150)
@given(long)
def test_slack_takes_every_part_in_every_form_and_none_pings(text):
    for part in split(narrowed(defuse(text[:20_000], {"U1"})))[:4]:
        message = answer_message(part, [blocks.marked(blocks.context("Tendril"))])
        for form in [*forms_of(message)[1:], without_markdown(message)]:
            checked_blocks(deepcopy(form["blocks"]))
            assert set(mentions(form["text"], form["blocks"], link_names=True)) <= {"<@U1>"}


@settings(max_examples=40)
@given(st.sampled_from(RUNS), st.sampled_from(RUNS), st.sampled_from(["", "word", "`", "|\n|-|\n"]))
@example(" ", "", "word")
@example("-", "|", "word")
@example("[", "", "")
@example("#\n", "", "")
def test_long_runs_are_split_and_converted(first, second, ending):
    """A pattern that is worse than linear would not get through runs of this length before the test's time limit."""
    text = defuse(first * 30_000 + second * 30_000 + ending)
    parts = split(narrowed(text))
    assert all(len(part.encode()) <= PART_BYTES + 1001 for part in parts)
    assert all(len(section["text"]["text"]) <= blocks.TEXT_CHARS for section in sections(text))
    assert len(bare_text(text)) <= blocks.TEXT_CHARS


@given(st.integers(1, 260), st.integers(1, 45), st.sampled_from(["", "Intro.\n", "word " * 1790 + "\n"]))
@settings(max_examples=30)
def test_a_table_of_any_size_keeps_its_cells_within_slacks_limits(height, width, before):
    rows = [[f"r{row}c{column}" for column in range(width)] for row in range(height)]
    rows.insert(1, ["---"] * width)
    text = before + "".join(f"| {' | '.join(row)} |\n" for row in rows)
    parts = split(narrowed(text))
    for part in parts:
        checked_blocks([{"type": "markdown", "text": part}])
        assert ("| r" in part) == ("|\n| --- |" in part)
    assert set(re.findall(r"r\d+c\d+", "".join(parts))) == set(re.findall(r"r\d+c\d+", text))


def test_plain_forms_are_cut_between_words():
    text = "kumquat & " * 800
    assert bare_text(text).removesuffix("…").split()[-1] in ("kumquat", "&amp;")
    words = [word for section in sections(text) for word in section["text"]["text"].split()]
    assert words == ["kumquat", "&amp;"] * 800
