"""The starter tools, through the real sandbox and with their real packages."""

import io
import json
import zipfile
from pathlib import Path

import jsonschema
import pytest
from PIL import Image

from tendril_bot.sandbox import Folder, Job, Sandbox
from tendril_bot.settings import Settings
from tests.sandbox.harness import serve_site

STARTER = Path(__file__).parent.parent / "registry" / "starter"
ENTRIES = {each["name"]: each for each in json.loads((STARTER / "index.json").read_bytes())["capabilities"]}


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """One package cache for the module, and each tool's record of its packages."""
    return tmp_path_factory.mktemp("starter"), {}


@pytest.fixture
def folder(tmp_path, settings):
    return Folder(tmp_path / "thread", settings)


@pytest.fixture
async def site():
    async with serve_site() as served:
        yield served


@pytest.fixture
async def run(shared, folder, site):
    data_dir, records = shared

    async def run_tool(name, **args):
        entry = ENTRIES[name]
        jsonschema.validate(args, entry["parameters"])
        code = (STARTER / entry["tool_path"]).read_text(encoding="utf-8")
        if name not in records:
            records[name] = await sandbox.check(code, folder.path)
        return await sandbox.run(Job(code, args, folder.path, records[name], hosts=entry.get("hosts")))

    async with Sandbox(Settings(data_dir=data_dir, private_hosts=(site.host,))) as sandbox:
        yield run_tool


PAGE = """<html><head><meta charset="windows-1252"><title>Café &amp; bar</title><style>p { margin: 0 }</style></head>
<body><nav>Menu</nav><h1>Prices</h1><p>See <a href="../more">the rest</a>.</p><script>track()</script>
<table><tr><th>Item</th><th>Price</th></tr><tr><td>Tea</td><td>€2</td></tr></table></body></html>"""


async def test_a_page_becomes_text(run, site):
    site.page("/a/b", PAGE.encode("cp1252"), content_type="text/html")
    result = await run("read_page", url=f"{site.url}/a/b")
    assert result.output == "Café & bar\n\nPrices\n\nSee the rest.\n\nItem | Price\nTea | €2\n"
    assert f"the rest [{site.url}/more]" in (await run("read_page", url=f"{site.url}/a/b", links=True)).output


async def test_a_long_text_comes_in_parts(run, site):
    site.page("/", b"0123456789", content_type="application/json")
    result = await run("read_page", url=site.url, start=2, max_chars=3)
    assert result.output == "234\n\n[5 more characters: run again with start=5]\n"


async def test_what_is_no_page_is_an_error(run, site):
    site.page("/gone", b"", status=404)
    site.page("/pdf", b"%PDF", content_type="application/pdf")
    assert "answered 404" in (await run("read_page", url=f"{site.url}/gone")).error
    assert "application/pdf, not text" in (await run("read_page", url=f"{site.url}/pdf")).error


@pytest.fixture
def summarise(run, folder):
    async def columns(data, **args):
        result = await run("summarise_table", path=folder.write("table", data), **args)
        assert result.ok, result.error
        return {column.pop("name"): column for column in json.loads(result.output)["columns"]}

    return columns


def workbook(rows):
    def cell(value, reference):
        content = f't="inlineStr"><is><t>{value}</t></is>' if isinstance(value, str) else f"><v>{value}</v>"
        return f'<c r="{reference}" {content}</c>'

    sheet = "".join(
        f'<row r="{n}">{"".join(cell(value, f"{letter}{n}") for letter, value in zip("ABC", row, strict=False))}</row>'
        for n, row in enumerate(rows, 1)
    )
    relations = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
    parts = {
        "xl/workbook.xml": f'<workbook xmlns:r="{relations}"><sheets><sheet name="S" r:id="a"/></sheets></workbook>',
        "xl/_rels/workbook.xml.rels": f'<Relationships><Relationship Id="a" Type="{relations}/worksheet" '
        'Target="worksheets/sheet1.xml"/></Relationships>',
        "xl/worksheets/sheet1.xml": f"<worksheet><sheetData>{sheet}</sheetData></worksheet>",
    }
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as files:
        for name, text in parts.items():
            files.writestr(name, text)
    return archive.getvalue()


TABLES = {
    "plain": "day,who,paid\n2026-01-05,Zoë,1250.5\n2026-02-23,Zoë,-50\n2026-03-14,Al,\n".encode(),
    "european": "\ufeffSales\r\n\r\nday;who;paid\r\n05.01.2026;Zoë;1.250,50 €\r\n23.02.2026;Zoë;-50\r\n"
    "14.03.2026;Al;n/a\r\nTotal;;1.200,50\r\n".encode(),
    "american": "day\twho\tpaid\nJan 5, 2026\tZoë\t$1,250.50\n2/23/2026\t Zoë \t($50)\n3/14/2026\tAl\n".encode(),
    "excel": workbook(
        [["day", "who", "paid"], ["2026-01-05", "Zoë", 1250.5], ["2026-02-23", "Zoë", -50], ["2026-03-14", "Al"]]
    ),
}


@pytest.mark.parametrize("form", TABLES)
async def test_a_table_reads_the_same_however_it_was_saved(summarise, form):
    assert await summarise(TABLES[form]) == {
        "day": {"missing": 0, "type": "date", "min": "2026-01-05", "max": "2026-03-14"},
        "who": {"missing": 0, "type": "text", "distinct": 2, "most_common": [["Zoë", 2], ["Al", 1]]},
        "paid": {"missing": 1, "type": "number", "min": -50, "max": 1250.5}
        | {"mean": 600.25, "median": 600.25, "sum": 1200.5},
    }


async def test_a_large_workbook(summarise):
    columns = await summarise(workbook([["n"], *([number] for number in range(30_000))]))
    assert columns["n"]["sum"] == sum(range(30_000))


async def test_what_is_ambiguous_is_not_guessed(summarise):
    table = b"n;day\n1.234;01/02/2026\n"
    unsure = await summarise(table)
    assert "pass decimal" in unsure["n"]["ambiguous"] and "pass date_order" in unsure["day"]["ambiguous"]
    sure = await summarise(table, decimal=",", date_order="dmy")
    assert (sure["n"]["sum"], sure["day"]["min"]) == (1234, "2026-02-01")


async def test_another_encoding_must_be_named(run, folder, summarise):
    table = "Größe\n1\n".encode("cp1252")
    assert "Pass encoding" in (await run("summarise_table", path=folder.write("a.csv", table))).error
    assert list(await summarise(table, encoding="windows-1252")) == ["Größe"]


BLUE, ORANGE = (0x00, 0x72, 0xB2), (0xE6, 0x9F, 0x00)


async def drawn(run, folder, **args):
    (path,) = (await run("draw_chart", **args)).files
    return Image.open(folder.path / path, formats=["PNG"]).convert("RGB")


def area(image, colour):
    return next((count for count, each in image.getcolors(2**20) if each == colour), 0)


async def test_bars_are_in_proportion(run, folder):
    image = await drawn(run, folder, labels=["a", "<b>"], series=[{"values": [30, None]}, {"values": [5, -5]}])
    assert area(image, BLUE) / area(image, ORANGE) == pytest.approx(3, rel=0.03)


async def test_a_line_chart_has_its_line_and_its_title(run, folder):
    image = await drawn(run, folder, kind="line", title="R&D", labels=[1, 2], series=[{"values": [0, 0]}], file="../x")
    assert area(image, BLUE) > 1000
    assert area(image.crop((0, 0, image.width, 90)), (0x22, 0x22, 0x22)) > 100


async def test_a_series_must_match_the_labels(run):
    result = await run("draw_chart", labels=["a", "b"], series=[{"name": "Cost", "values": [1]}])
    assert "Cost has 1 values for 2 labels" in result.error
