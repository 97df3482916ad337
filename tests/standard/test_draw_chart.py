"""`draw_chart` draws the numbers in proportion, and never leaves out its text."""

import pytest
from PIL import Image

BLUE = (0x00, 0x72, 0xB2)
ORANGE = (0xE6, 0x9F, 0x00)
INK = (0x22, 0x22, 0x22)


async def drawn(run, folder, **args):
    result = await run("draw_chart", **args)
    assert result.ok, result.error
    [path] = result.files
    return Image.open(folder.path / path, formats=["PNG"]).convert("RGB")


def area(image, colour):
    return next((count for count, found in image.getcolors(2**20) if found == colour), 0)


async def test_bars_are_in_proportion(run, folder):
    image = await drawn(run, folder, labels=["a", "<b>"], series=[{"values": [30, None]}, {"values": [5, -5]}])
    assert area(image, BLUE) / area(image, ORANGE) == pytest.approx(3, rel=0.03)


async def test_a_line_chart_has_its_line_and_all_its_text(run, folder):
    series = [{"name": "Έσοδα", "values": [0, 0]}]
    image = await drawn(run, folder, kind="line", title="R&D", labels=["Май", "Łódź"], series=series, file="../x")
    assert area(image, BLUE) > 1000
    title = image.crop((0, 0, image.width, 90))
    labels = image.crop((200, image.height - 70, image.width, image.height))
    axis_name = image.crop((0, 0, 60, image.height))
    assert min(area(part, INK) for part in (title, labels, axis_name)) > 50


async def test_slices_and_stacks_are_in_proportion(run, folder):
    pie = await drawn(run, folder, kind="pie", labels=["a", "b"], series=[{"values": [30, 10]}])
    assert area(pie, BLUE) / area(pie, ORANGE) == pytest.approx(3, rel=0.03)
    stack = await drawn(run, folder, kind="stacked", labels=["a"], series=[{"values": [10]}, {"values": [20]}])
    middle = [stack.getpixel((800, y)) for y in range(stack.height)]
    assert middle.count(ORANGE) / middle.count(BLUE) == pytest.approx(2, rel=0.03)
    assert middle.index(ORANGE) < middle.index(BLUE)


async def test_a_scatter_chart_places_points_by_their_x_values(run, folder):
    image = await drawn(run, folder, kind="scatter", labels=[0, 100, "25"], series=[{"values": [5, 5, 5]}])
    blue = [x for x in range(image.width) if image.getpixel((x, 56)) == BLUE]
    first, second, third = (x for x in blue if x - 1 not in blue)
    assert (second - first) / (third - first) == pytest.approx(0.25, abs=0.01)


@pytest.mark.parametrize(
    ("title", "fonts"),
    [("매출", ["KR"]), ("บาท", ["Thai"]), ("बिक्री", ["Devanagari"]), ("المبيعات", [])],
    ids=["korean", "thai", "hindi", "arabic"],
)
async def test_other_scripts_are_drawn_with_only_the_font_that_they_need(standard, run, folder, title, fonts):
    image = await drawn(run, folder, title=title, labels=["a"], series=[{"values": [1]}])
    assert area(image.crop((0, 0, image.width, 90)), INK) > 100
    assert standard.fonts == fonts


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ({"series": [{"name": "🚀", "values": [1]}, {"values": [2]}]}, "the font has no 🚀"),
        ({"kind": "pie", "series": [{"values": [-1]}]}, "shares above zero"),
        ({"kind": "pie", "series": [{"values": [1]}] * 2}, "one series"),
        ({"kind": "scatter"}, '"a" is no number'),
    ],
)
async def test_what_cannot_be_drawn_truly_is_refused(run, args, cause):
    result = await run("draw_chart", **{"labels": ["a"], "series": [{"values": [1]}]} | args)
    assert cause in result.error
    assert result.files == ()


async def test_text_that_does_not_fit_is_reported(run):
    result = await run("draw_chart", labels=["W" * 40] * 60, series=[{"values": [1] * 60}])
    assert result.output.startswith("Here is the chart.") and "cut to fit" in result.output
    assert "only one label in 2" in result.output


async def test_a_series_must_match_the_labels(run):
    result = await run("draw_chart", labels=["a", "b"], series=[{"name": "Cost", "values": [1]}])
    assert "Cost has 1 values for 2 labels" in result.error
