"""What is kept of a model's text, however the stream divides it."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tendril_bot.agent.providers.reply_check import ReplyText, is_written_call, without_reasoning

CALL = '{"name": "execute", "arguments": {"name": "add"}}'


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ("<think>a `b</think>\n\nIt is 4.", "It is 4."),
        ("<thinking>a</thinking><thinking>b</thinking>4", "4"),
        ("Let me see. <thought>a</thought>It is 4.", "Let me see. It is 4."),
        ("a\n</think>\n4", "4"),
        ("<reasoning>never closed", ""),
    ],
)
def test_reasoning_is_removed(text, answer):
    assert without_reasoning(text) == answer


@pytest.mark.parametrize(
    "text",
    [
        "Use `<thinking>` and `</thinking>`.",
        "Like this:\n```xml\n<think>\na\n</think>\n```",
        "Put it between <think> and </think>\nas usual.",
        ", and so on. ",
        '{"name": "Ada", "input": "5"}',
        f"It is called as {CALL} by the model.",
        "Qwen writes:\n```\n<tool_call>\n```\nand then JSON.",
    ],
)
def test_an_answer_about_tags_or_calls_is_kept_whole(text):
    assert without_reasoning(text) == text
    assert not is_written_call(text, {"execute"})


@pytest.mark.parametrize(
    "text",
    [
        CALL,
        f"I will run it.\n```json\n{CALL}\n```",
        '{"name": "fetch_url", "parameters": {"url": "htt',
        '{"arguments": {}, "name": "execute"}',
        f"<tool_call>\n{CALL}\n</tool_call>",
        '[TOOL_CALLS]execute{"name": "add"}',
        '<function_calls>\n<invoke name="execute">',
    ],
)
def test_a_call_written_as_text_is_recognised(text):
    assert is_written_call(text, {"execute"})


@given(st.lists(st.sampled_from(["<think>", "</think>", "a", ". ", "\n", "`", "<", "{", "th"])), st.integers(1, 9))
def test_no_text_is_lost_and_no_tag_is_passed_on(parts, size):
    whole = "".join(parts)
    text = ReplyText()
    passed = "".join(text.add(whole[start : start + size]) for start in range(0, len(whole), size))
    assert text.whole == whole and whole.startswith(passed)
    assert "<think>" not in passed


def test_ordinary_text_streams_at_once():
    text = ReplyText()
    pieces = ["Hello <@U1>, ", "1 < 2", " and {x}."]
    assert [text.add(piece) for piece in pieces] == pieces


@pytest.mark.parametrize("run", [" ", "\n", "`", "` ", "<think>", "x <think>", '"name"', "{", "```\n", "</think>\n"])
def test_long_runs_end(run):
    """Anything worse than linear would take hours here, and meet the suite's time limit."""
    text = without_reasoning("[" + run * 100_000 + "x")
    assert not is_written_call(text, {"execute"})
