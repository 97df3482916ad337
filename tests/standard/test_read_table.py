"""`read_table` gives code every row, typed and exact, or an error that names the cause."""

import io
import json
import zipfile
from xml.sax.saxutils import quoteattr

import pytest

PACKAGE = "http://schemas.openxmlformats.org/package/2006"
RELATIONS = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
MAIN = 'xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main"'


def xlsx(rows, properties="", after=""):
    """A cell is shared text, a number, a pair of a number and its format, or its own XML."""
    strings, formats = {}, {}

    def cell(place, value):
        if isinstance(value, tuple):
            return f'<c r="{place}" s="{formats.setdefault(value[1], len(formats) + 1)}"><v>{value[0]}</v></c>'
        if not isinstance(value, str):
            return f'<c r="{place}"><v>{value}</v></c>'
        if value.startswith("<c"):
            return value.replace("<c", f'<c r="{place}"', 1)
        return f'<c r="{place}" t="s"><v>{strings.setdefault(value, len(strings))}</v></c>'

    data = "".join(
        f'<row r="{row}">{"".join(cell(f"{chr(65 + at)}{row}", value) for at, value in enumerate(values))}</row>'
        for row, values in enumerate(rows, 1)
    )
    texts = "".join(f"<si>{text if '<' in text else f'<t>{text}</t>'}</si>" for text in strings)
    parts = {
        "worksheet": f"<worksheet {MAIN}><sheetData>{data}</sheetData>{after}</worksheet>",
        "sharedStrings": f"<sst {MAIN}>{texts}</sst>",
    }
    if formats:
        codes = "".join(f'<numFmt numFmtId="{170 + n}" formatCode={quoteattr(code)}/>' for code, n in formats.items())
        styles = "".join(f'<xf numFmtId="{170 + n}"/>' for n in formats.values())
        parts["styles"] = (
            f'<styleSheet {MAIN}><numFmts>{codes}</numFmts><cellXfs><xf numFmtId="0"/>{styles}</cellXfs></styleSheet>'
        )

    def relations(targets):
        listed = (f'<Relationship Id="{kind}" Type="{RELATIONS}/{kind}" Target="{to}"/>' for kind, to in targets)
        return f'<Relationships xmlns="{PACKAGE}/relationships">{"".join(listed)}</Relationships>'

    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as files:
        files.writestr("_rels/.rels", relations([("officeDocument", "xl/workbook.xml")]))
        files.writestr("xl/_rels/workbook.xml.rels", relations((kind, f"{kind}.xml") for kind in parts))
        files.writestr(
            "xl/workbook.xml",
            f'<workbook {MAIN} xmlns:r="{RELATIONS}"><workbookPr {properties}/>'
            '<sheets><sheet name="S" sheetId="1" r:id="worksheet"/></sheets></workbook>',
        )
        for kind, text in parts.items():
            files.writestr(f"xl/{kind}.xml", text)
    return archive.getvalue()


@pytest.fixture
def attempt(run, folder):
    """In a string, " / " ends a row."""

    def attempt(data, **args):
        data = data.replace(" / ", "\n").encode() if isinstance(data, str) else data
        return run("read_table", path=folder.write("table", data), **args)

    return attempt


@pytest.fixture
def read(attempt):
    async def read(data, **args):
        result = await attempt(data, **args)
        assert result.ok, result.error
        return json.loads(result.output)

    return read


def values(table, name):
    return [row[name] for row in table["rows"]]


COLUMNS = [
    {"name": "day", "type": "date"},
    {"name": "zip", "type": "text"},
    {"name": "paid", "type": "number", "unit": "EUR"},
    {"name": "share", "type": "number", "unit": "%"},
    {"name": "hours", "type": "duration", "unit": "hours"},
    {"name": "starts", "type": "time"},
]
ROWS = [
    {"day": "2026-03-02", "zip": "01067", "paid": 1200.5, "share": 7, "hours": 37.5, "starts": "09:00:00"},
    {"day": "2026-03-14T18:00:00", "zip": "80331", "paid": -3, "share": 0.5, "hours": 8.25, "starts": "13:30:00"},
]
NAMES = [column["name"] for column in COLUMNS]
FORMATS = ["dd/mm/yyyy hh:mm", "00000", "#,##0.00\\ [$€-407];[Red]-#,##0.00\\ [$€-407]", "0.0%", "[h]:mm", "h:mm"]
STORED = [[46083, 1067, 1200.5, 0.07, 1.5625, 0.375], [46095.75, 80331, -3, 0.005, 0.34375, 0.5625]]


def formatted(days_earlier=0):
    return [NAMES, *(list(zip([day - days_earlier, *rest], FORMATS, strict=True)) for day, *rest in STORED)]


SAVED = {
    "french": "day;zip;paid;share;hours;starts / 2 mars 2026;01067;1 200,50 €;7 %;37:30;9:00"
    " / 14 mars 2026 18:00;80331;-3,00 €;0,5 %;8:15;13:30",
    "codes": 'day,zip,paid,share,hours,starts / "March 2nd, 2026",01067,1200.50 EUR,7%,37:30:00,09:00'
    " / 3/14/2026 6:00 PM,80331,(EUR 3),0.5%,8:15,13:30",
    "xlsx": xlsx(formatted()),
    "1904": xlsx(formatted(days_earlier=1462), properties='date1904="true"'),
}


@pytest.mark.parametrize("form", SAVED)
async def test_values_are_typed_the_same_however_they_were_saved(read, form):
    assert await read(SAVED[form]) == {"columns": COLUMNS, "rows": ROWS, "notes": []}


async def test_older_workbooks_read_the_same(standard, read, folder):
    code = """import { utils, write } from "npm:@e965/xlsx@0.20";
    const cell = (value) => Array.isArray(value) ? { t: "n", v: value[0], z: value[1] } : value;
    const book = utils.book_new(utils.aoa_to_sheet(args.rows.map((row) => row.map(cell))));
    for (const bookType of ["xls", "xlsb"]) Deno.writeFileSync(bookType, write(book, { bookType, type: "buffer" }));"""
    made = await standard.run_code(code, {"rows": formatted()})
    assert made.ok, made.error
    for kind in ("xls", "xlsb"):
        assert await read((folder.path / kind).read_bytes()) == {"columns": COLUMNS, "rows": ROWS, "notes": []}
    page = b"<table><tr><td>who</td><td>n</td></tr><tr><td>007</td><td>1.200,50</td></tr></table>"
    assert (await read(page))["rows"] == [{"who": "007", "n": 1200.5}]


def ods(*rows):
    """A cell is text, a pair of its attributes and what it shows, or its own XML."""

    def cell(value):
        attributes, shown = value if isinstance(value, tuple) else ('office:value-type="string"', value)
        if shown.startswith("<table:"):
            return shown
        return f"<table:table-cell {attributes}><text:p>{shown}</text:p></table:table-cell>"

    filled = "".join(f"<table:table-row>{''.join(map(cell, row))}</table:table-row>" for row in rows)
    rest = '<table:table-cell table:number-columns-repeated="16384"/>'
    empty = f'<table:table-row table:number-rows-repeated="1048000">{rest}</table:table-row>'
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as files:
        sheet = f'<table:table table:name="S">{filled}{empty}</table:table>'
        files.writestr("content.xml", f"<office:document-content>{sheet}</office:document-content>")
    return archive.getvalue()


def typed(kind, value, shown, more=""):
    name = {"date": "date-value", "time": "time-value"}.get(kind, "value")
    return f'office:value-type="{kind}" office:{name}="{value}" {more}', shown


async def test_an_ods_reads_the_same(read):
    euros = 'office:currency="EUR"'
    first = [typed("date", "2026-03-02", "02/03/26"), typed("float", 1067, "01067")]
    first += [typed("currency", 1200.5, "1,200.50 €", euros), typed("percentage", 0.07, "7%")]
    first += [typed("time", "PT37H30M00S", "37:30"), typed("time", "PT09H00M00S", "9:00")]
    second = [typed("date", "2026-03-14T18:00:00", "14/03/26"), typed("float", 80331, "80331")]
    second += [typed("currency", -3, "-3.00 €", euros), typed("percentage", 0.005, "1%")]
    second += [typed("time", "PT08H15M00S", "8:15"), typed("time", "PT13H30M00S", "13:30")]
    assert await read(ods(NAMES, first, second)) == {"columns": COLUMNS, "rows": ROWS, "notes": []}

    comment = "<office:annotation><text:p>Check this</text:p></office:annotation>"
    name = f'<table:table-cell table:number-rows-spanned="2">{comment}<text:p>A <text:span>&amp;</text:span> B</text:p>'
    twice = typed("float", 2, "2 kg", 'table:number-columns-repeated="2"')
    total = typed("float", 4, "4 kg", 'table:formula="of:=SUM([.B2:.B3])"')
    rows = [[f"{name}</table:table-cell>", twice], ["<table:covered-table-cell/>", twice], ["Xy", total]]
    table = await read(ods(["who", "m", "n"], *rows))
    assert (table["rows"], table["columns"][2]["unit"]) == ([{"who": "A & B", "m": 2, "n": 2}] * 2, "kg")


async def test_a_model_is_told_that_it_has_a_part_and_code_gets_all(standard, read, folder):
    data = "who,n / " + " / ".join(f"{'x' * 400},{n % 7}" for n in range(12_000))
    part = await read(data)
    assert part["notes"] == [
        f"Only the first {len(part['rows'])} of 12000 rows are here. A tool that calls read_table gets all."
    ]
    counted = await standard.run_code(
        "console.log((await tools.call('read_table', args)).rows.length)", {"path": "table"}
    )
    assert counted.output == "12000\n"


async def test_a_second_row_of_names_or_of_units_belongs_to_the_header(read):
    names = await read("Name,Q1,Q1 / ,Sold,Cost / a,1,100 / b,2,9 / Name,Q1,Q1 / c,4,١٧٠ / d,8,31")
    assert names["rows"][2] == {"Name": "c", "Q1 Sold": 4, "Q1 Cost": 170}
    assert names["notes"] == ["Left out as the header again: row 5."]
    units = await read("Name,qty,cost / ,,$ / a,1,100 / b,4,170")
    assert (units["columns"][2], values(units, "cost")) == ({"name": "cost", "type": "number", "unit": "$"}, [100, 170])


async def test_a_date_that_lost_its_format_is_still_a_date(read):
    table = await read("date,due_date,sales to date / 46037,20260115,46037")
    assert table["rows"] == [{"date": "2026-01-15", "due_date": "2026-01-15", "sales to date": 46037}]


async def test_a_workbook_without_styles_gives_iso_dates_merged_labels_and_no_formula_totals(read):
    day = '<c t="d"><v>2026-03-02T00:00:00</v></c>'
    tokyo = "<r><t>東</t></r><r><t>京</t></r><rPh><t>トウキョウ</t></rPh>"
    rows = [["city", "day", "n"], [tokyo, day, 1], ["<c/>", day, 1], ["All", day, "<c><f>SUM(C2:C3)</f><v>2</v></c>"]]
    table = await read(xlsx(rows, after='<mergeCells><mergeCell ref="A2:A3"/></mergeCells>'))
    assert table["rows"] == [{"city": "東京", "day": "2026-03-02", "n": 1}] * 2
    assert table["notes"] == ["Left out as totals: row 4."]


async def test_a_formula_over_its_own_column_is_no_data(attempt, read):
    def sheet(*formulas):
        return xlsx(
            [["x", "n"], ["a", 100], ["b", 200], *(["c", f"<c><f>{each}</f><v>7</v></c>"] for each in formulas)]
        )

    totals = ["B2+B3", "ROUND(SUM(B2,$B$3),2)", "AVERAGE(B2:B3)", 'SUMIF(A2:A3,"a",B2:B3)', "SUBTOTAL(109,Costs[n])"]
    data = ["SUM(B2:B3)*0.2", "B3", "SUM(Other!B2:B3)"]
    assert values(await read(sheet(*totals, *data)), "n") == [100, 200, 7, 7, 7]
    assert "Row 4 may be a total" in (await attempt(sheet("B3-B2"))).error
    counted = [[f"<c><f>COUNTA(A$1:A{row})</f><v>{row}</v></c>", 5] for row in (1, 2, 3)]
    assert values(await read(xlsx([["line", "n"], *counted])), "n") == [5, 5, 5]


async def test_a_number_is_not_given_a_unit_that_it_lacks(read):
    assert values(await read("x,n / a,1.5M / b,2M"), "n") == ["1.5M", "2M"]
    assert (await read("mm:ss,h:min / 45:00,45:00"))["rows"] == [{"mm:ss": 0.75, "h:min": 45}]
    scaled = await read(ods(["n"], [typed("float", 12000, "12k")], [typed("float", 5, "5")]))
    assert scaled["columns"] == [{"name": "n", "type": "number"}]
    unquoted = await read(xlsx([["n"], [(10, "0.00 USD")], [(7, "0.00 zł")]]))
    assert values(unquoted, "n unit") == ["USD", "PLN"]


async def test_each_amount_keeps_its_own_currency(read):
    by_format = await read(
        xlsx([["n"], [(10, '"$"#,##0')], [(7, "[$£-809]0.00")], [(3, '0\\ "CHF"')], [(4, "[$$-1009]0")]])
    )
    assert by_format["columns"][0]["unit_column"] == "n unit"
    assert [tuple(row.values()) for row in by_format["rows"]] == [(10, "$"), (7, "GBP"), (3, "CHF"), (4, "CAD")]
    written = await read("x;n / a;R$ 1.200,50 / b;-R$ 3,00")
    assert (written["columns"][1]["unit"], values(written, "n")) == ("BRL", [1200.5, -3])


async def test_text_and_long_numbers_stay_as_they_are(attempt):
    table = 'id,id,country,wei / 1900000000000000123,7,NA,0.123456789012345678 / 5,PEN-100,"a\nb",2'
    assert json.loads((await attempt(table)).output, parse_float=str)["rows"] == [
        {"id": "1900000000000000123", "id (2)": "7", "country": "NA", "wei": "0.123456789012345678"},
        {"id": "5", "id (2)": "PEN-100", "country": "a\nb", "wei": 2},
    ]


@pytest.mark.parametrize(
    ("table", "cause", "args", "numbers"),
    [
        ("Name,n / Anna,100 / Ben,200 / ,300 / Carla,50 / Dev,70", "Row 4", {"totals": "drop"}, [100, 200, 50, 70]),
        ("x,n / a,9 / b,100 / c,200 / ,300 / d,5", "Row 5", {"totals": "keep"}, [9, 100, 200, 300, 5]),
        (
            "x,n / a,10 / b,25 / Nord,35 / c,45 / d,20 / Süd,65 / Jumla,100",
            "4, 7, 8",
            {"totals": "drop"},
            [10, 25, 45, 20],
        ),
        (
            "x,n / a,11.5 / b,20.26 / a,7 / b,3 / c,1 / A,19.5 / B,23.26",
            "Row 7, 8",
            {"skip_rows": [7, 8]},
            [11.5, 20.26, 7, 3, 1],
        ),
        ("x,n / a,1 / b,5 /  / x,n / a,3 / b,8", "2 tables", {"table": 2}, [3, 8]),
        ("x,m,,y,n / a,1,,c,3 / b,5,,d,8 / Total,6,,e,4 / ,,,f,9", "2 tables", {"table": 2}, [3, 8, 4, 9]),
        ("x;n / a;1.234", "pass decimal", {"decimal": ","}, [1234]),
        ("day;n / 01/02/2026;5", "pass date_order", {"columns": ["n"]}, [5]),
    ],
)
async def test_code_gets_an_error_until_a_doubt_is_settled(attempt, read, table, cause, args, numbers):
    assert cause in (await attempt(table)).error
    assert values(await read(table, **args), "n") == numbers


async def test_a_stored_tool_survives_next_months_export(attempt, read):
    export = "Account:,4711 / Period:,May /  / who,day,n / a,2026-05-01,120.5 / b,2026-05-02,87.25 / ,,207.75"
    assert values(await read(f"{export} / c,2026-05-03,9 / Total,,216.75"), "n") == [120.5, 87.25, 9]
    # Last month's row numbers do not vouch for this month's rows.
    assert "Row 5" in (await attempt("x,n / a,10 / b,25 / c,65 / Jumla,100", skip_rows=[3])).error
    assert "There is no column cost" in (await attempt(export, columns=["cost"])).error


async def test_what_is_no_table_is_refused_with_the_cause(attempt, run):
    assert "not a readable workbook" in (await attempt(SAVED["xlsx"][:-40])).error
    assert "is empty" in (await attempt("\n")).error
    assert "There is no file x.csv. This thread has: table" in (await run("read_table", path="x.csv")).error
