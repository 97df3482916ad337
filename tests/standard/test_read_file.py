"""`read_file` gives a document as its reader sees it, in parts that the model is shown whole."""

import io
import re
import textwrap
import zipfile

import pytest
from PIL import Image

from benchmarks.live.formats import pdf, word, workbook
from tests.standard.documents import SCAN, at, docx, drawn_pdf, grid, paragraph, pptx, shape
from tests.standard.documents import run as text_run

STATEMENT = [
    ["Date", "Details", "Debit", "Credit", "Balance"],
    ["1 Mar", "Rent", "1,200.00", "", "3,800.00"],
    ["2 Mar", "Salary", "", "2,500.00", "6,300.00"],
]
MERGED = (
    "".join(f"{x} 680 m {x} {top} l S " for x, top in ((30, 712), (200, 712), (300, 696), (400, 712)))
    + grid([["Team", "Costs"]], [40, 210])
    + grid([["A", "1", "2"]], [40, 210, 310], 686)
)
STATEMENT_EDGES = [40, 100, -330, -420, -510]


@pytest.fixture
def read(run, folder, settings):
    async def read(data, **args):
        result = await run("read_file", path=folder.write("document", data), **args)
        assert result.ok, result.error
        assert len(result.output) < settings.result_chars
        return result.output

    return read


async def test_the_parts_join_up_to_the_whole_text(read):
    text = "a" + "😀" * 9000 + "é\n" * 17_000 + "end"
    joined = ""
    offset = 0
    while more := re.search(r"\n\[\d+ more .* offset=(\d+).*\n", part := await read(text.encode(), offset=offset)):
        joined += part[: more.start()]
        offset = int(more[1])
    assert joined + part == text + "\n"


async def test_a_search_reaches_every_match(read):
    data = "".join(f"Fee (net) {number};{'.' * 500}\n" for number in range(50)).encode()
    first = await read(data, search="fee (NET)")
    assert "Matches: 50." in first
    rest = await read(data, search="fee (NET)", offset=int(re.search(r"again with offset=(\d+)", first)[1]))
    assert re.findall(r"\(net\) (\d+);", first + rest) == [str(number) for number in range(50)]
    assert "No match" in await read(data, search="f.e")


async def test_a_pdf_is_read_by_pages(read):
    data = pdf([["Terms"], [], ["The notice", "period is 30 days."]])
    assert await read(data) == (
        "[Page 1 of 3]\nTerms\n\n[Page 2 of 3]\n\n\n[Page 3 of 3]\nThe notice\nperiod is 30 days.\n"
    )
    assert (await read(data, search="notice period")).startswith("[page 3, offset 0]")


async def test_the_parts_of_a_long_pdf_join_up(read):
    data = pdf([[f"Line {page}.{line} {'x' * 70}" for line in range(50)] for page in range(6)])
    first = await read(data)
    part, offset = re.fullmatch(r"(?s)(.*)\n\[More pages follow: run again with offset=(\d+).*", first).groups()
    joined = part + await read(data, offset=int(offset))
    assert re.findall(r"Line (\S+) x{70}", joined) == [f"{page}.{line}" for page in range(6) for line in range(50)]


async def test_a_pdfs_cells_are_read_by_position(read):
    borders = "".join(f"{x} 660 m {x} 712 l S " for x in (30, 200, 400, 560))
    pages = {
        grid([["Name", "Qty", "Amount"], ["Ana", "14", "920.68"]], [40, 200, 300]): (
            "Name | Qty | Amount\nAna | 14 | 920.68"
        ),
        grid(STATEMENT, STATEMENT_EDGES): "\n".join(" | ".join(row) for row in STATEMENT),
        # The statement goes on, with no header and no debit.
        grid([["4 Mar", "Refund", "", "9.00", "6,309.00"]], STATEMENT_EDGES): "4 Mar | Refund |  | 9.00 | 6,309.00",
        # So does a part of it that fills only two columns.
        grid([["", "Carried over", "", "9.00", ""]], STATEMENT_EDGES): "| Carried over |  | 9.00 |",
        # Headings at the left of their columns, and figures at the right.
        grid([["Item", "In", "Out"]], [40, 240, 380], 714) + grid([["a", "", "1"], ["b", "2", ""]], [40, -290, -430]): (
            "Item | In | Out\na |  | 1\nb | 2 |"
        ),
        borders + grid([["a", "1", "2"]], [40, 210, 410]) + grid([["b", "", "3"]], [150, 0, -550], 680): (
            "a | 1 | 2\nb |  | 3"
        ),
        # A merged cell between borders.
        MERGED: "Team | Costs | ←\nA | 1 | 2",
        # Another table follows, with other columns.
        grid([["a" * 30, "1"]] * 3, [40, 300]) + grid([["x", "y", "z"]], [40, 150, 400], 640): (
            f"{'a' * 30} | 1\n" * 3 + "\nx | y | z"
        ),
        # A page that lies on its side.
        "0 1 -1 0 800 0 cm " + grid([["A", "B"], ["1", "2"]], [40, 200]): "A | B\n1 | 2",
    }
    shown = re.split(r"\[(?:Page|In tables).*\]", await read(drawn_pdf(*pages)))[1:-1]
    assert [page.strip() for page in shown] == list(pages.values())


async def test_columns_of_prose_are_read_one_after_the_other_and_a_table_of_text_is_not(read):
    left = textwrap.wrap("The tenant gives notice of ninety days and pays all sums that are due. " * 3, 38)
    right = textwrap.wrap("Our landlord mends the roof soon after being told of any leak in it. " * 3, 38)
    title = "A lease, with a title that runs over both of its columns"
    prose = at(100, 714, title) + grid([[line] for line in left], [40]) + grid([[line] for line in right], [310], 695)
    table = [[f"What is the price of plan {plan}?", f"Plan {plan} has no price at all yet"] for plan in "ABCD"]
    capitals = [(x, y, f"Line {y} of the column at {x}") for x in (40, 310) for y in (700, 686)]
    text = await read(drawn_pdf(prose, grid(table, [40, 310]), "".join(at(*line) for line in capitals)))
    lines = [line for line in text.splitlines() if line and not line.startswith("[Page")]
    assert lines == [title, *left, *right, *(" | ".join(row) for row in table), *(line for _, _, line in capitals)]


async def test_a_pdf_gives_its_form_its_comments_and_its_marks(read):
    page = at(40, 700, "Name") + at(60, 680, "Yes") + at(60, 660, "No") + at(40, 640, "Fee 30 90 or 5")
    page += "64 643 m 76 643 l S " + at(40, 620, "Sales 4711") + at(100, 624, "2", size=6)
    annotations = (
        "<< /Subtype /Widget /FT /Tx /T (who) /V (Zoe) /Rect [68 697 200 710] >>"
        "<< /Subtype /Widget /FT /Btn /T (yes) /V /On /AS /On /Rect [45 678 55 688] >>"
        "<< /Subtype /Widget /FT /Btn /T (no) /AS /Off /Rect [45 658 55 668] >>"
        "<< /Subtype /StrikeOut /Rect [100 638 124 648] /QuadPoints [100 648 124 648 100 638 124 638] >>"
        "<< /Subtype /Text /T (Ana) /Contents (Too high) /Rect [0 0 9 9] >>"
    )
    assert (await read(drawn_pdf(page, annotations=annotations))).splitlines()[1:] == [
        "Name [Form field who: Zoe]",
        "☒ Yes",
        "☐ No",
        "Fee ~~30~~ 90 ~~or 5~~",
        "Sales 4711²",
        "[Comment by Ana: Too high]",
    ]


async def test_a_drawn_tick_is_named_and_spaced_letters_stay_a_word(read):
    text = await read(drawn_pdf("40 700 8 8 re S 40 700 m 48 708 l S 2.5 Tc " + at(60, 700, "2026")))
    assert text == "[Page 1 of 1]\n2026\n[Pictures, drawn marks or symbols are left out: show=1]\n"


async def test_code_gets_the_whole_text_and_no_scan_goes_unnoticed(standard, folder):
    path = folder.write("long.pdf", drawn_pdf(*[grid([["x" * 80]] * 40, [40])] * 6, SCAN))
    assert "Page 7 of long.pdf is a scan" in (await standard.run("read_file", {"path": path}, is_child=True)).error
    assert (await standard.call("read_file", {"path": path, "skip_scans": True})).count("x" * 80) == 240


async def test_a_font_that_is_not_in_the_pdf_is_read_or_admitted_to(read):
    font = "/Subtype /Type0 /Encoding /{} /DescendantFonts [<< /Subtype /CIDFontType0 /BaseFont /Mincho {} >>]"
    japanese = font.format("UniJIS-UCS2-H", "/CIDSystemInfo << /Registry (Adobe) /Ordering (Japan1) >>")
    page = f"BT /F 10 Tf 40 700 Td <{'東京'.encode('utf-16-be').hex()}> Tj ET"
    assert await read(drawn_pdf(page, font=japanese)) == "[Page 1 of 1]\n東京\n"
    assert "its text cannot be extracted" in await read(drawn_pdf(page, font=font.format("Identity-H", "")))


async def test_scans_are_shown_four_at_a_time_and_not_delivered(run, read, folder):
    data = drawn_pdf(at(40, 700, "Cover"), *[SCAN] * 4, SCAN + at(40, 20, "Scanned with an app"))
    first = await run("read_file", path=folder.write("scan.pdf", data))
    shown = re.findall(r"^\[Picture: (.*page-(\d).*)\]$", first.output, re.M)
    assert [page for _, page in shown] == ["2", "3", "4", "5"]
    assert first.files == ()
    assert Image.open(folder.path / shown[0][0]).getpixel((500, 500)) == pytest.approx((255, 0, 0), abs=3)
    rest = await read(data, offset=int(re.search(r"offset=(\d+)", first.output)[1]))
    assert re.findall(r"Picture: .*page-(\d)", rest) == ["6"]
    assert "5 scanned pages could not be searched" in await read(data, search="fee")
    assert re.fullmatch(r"\[Picture: .*page-1.jpg\]\n", await read(data, show=1))


def numbered(text, list_id, level=0, style=""):
    return paragraph(text, f'<w:numPr><w:ilvl w:val="{level}"/><w:numId w:val="{list_id}"/></w:numPr>{style}')


async def test_word_numbers_its_clauses_and_ticks_its_boxes(read):
    level = '<w:lvl w:ilvl="{}"><w:start w:val="1"/><w:numFmt w:val="{}"/><w:lvlText w:val="{}"/>{}</w:lvl>'.format
    lists = [
        level(0, "decimal", "%1.", "") + level(1, "decimal", "%1.%2", "") + level(2, "lowerLetter", "(%3)", ""),
        level(0, "bullet", "\uf0fe", '<w:rPr><w:rFonts w:ascii="Wingdings"/></w:rPr>'),
        level(0, "upperRoman", "%1.", "") + level(1, "decimalZero", "%1.%2", ""),
    ]
    numbering = "".join(f'<w:abstractNum w:abstractNumId="{n}">{x}</w:abstractNum>' for n, x in enumerate(lists, 1))
    numbering += "".join(f'<w:num w:numId="{n}"><w:abstractNumId w:val="{n}"/></w:num>' for n in (1, 2, 3))
    numbering += '<w:num w:numId="4"><w:abstractNumId w:val="1"/></w:num>'
    box = '<w:r><w:fldChar w:fldCharType="begin"><w:ffData>{}</w:ffData></w:fldChar></w:r>'
    box += '<w:r><w:instrText>FORMCHECKBOX</w:instrText></w:r><w:r><w:fldChar w:fldCharType="end"/></w:r>'
    ticked = box.format('<w:checkBox><w:default w:val="0"/><w:checked/></w:checkBox>')
    empty = box.format('<w:checkBox><w:default w:val="1"/><w:checked w:val="0"/></w:checkBox>')
    choice = box.format('<w:ddList><w:result w:val="1"/><w:listEntry w:val="A"/><w:listEntry w:val="B"/></w:ddList>')
    gone = '<w:rPr><w:del w:id="1" w:author="Ana"/></w:rPr><w:pPrChange><w:pPr></w:pPr></w:pPrChange>'
    shown = {
        numbered("Term", 1): "1. Term",
        paragraph("Between."): "Between.",
        numbered("Fees", 1): "2. Fees",
        numbered("Rent", 1, 1): "2.1 Rent",
        numbered("Monthly", 1, 2): "(a) Monthly",
        numbered("Gone", 1, style=gone): "Gone",
        paragraph("<w:r><w:t>10</w:t><w:tab/><w:t>200</w:t></w:r>"): "10\t200",
        numbered("Notice", 1): "3. Notice",
        numbered("Pasted", 4): "4. Pasted",
        numbered("Done", 2): "☑ Done",
        numbered("Annex", 3): "I. Annex",
        numbered("Section", 3, 1): "I.01 Section",
        paragraph(text_run("100") + text_run("1", '<w:position w:val="8"/>')): "100¹",
        paragraph(ticked + text_run(" Yes ") + empty + text_run(" No ") + choice): "☒ Yes ☐ No B",
        paragraph(f"<w:sdt><w:sdtContent>{text_run('☒')}</w:sdtContent></w:sdt>{text_run(' Agreed')}"): "☒ Agreed",
        paragraph('<w:r><w:sym w:font="Wingdings" w:char="F0FC"/><w:sym w:font="Symbol" w:char="F0B3"/></w:r>'): "✓≥",
    }
    text = await read(docx("".join(shown), numbering=numbering))
    assert [line.strip() for line in text.splitlines() if line and line[0] != "["] == list(shown.values())


async def test_word_shows_changes_comments_and_formulas_and_names_what_is_left_out(read, folder):
    deleted = '<w:del w:id="1" w:author="Ben"><w:r><w:delText>30</w:delText></w:r></w:del>'
    inserted = f'<w:ins w:id="2" w:author="Ben">{text_run("90")}</w:ins>'
    fraction = "<m:f><m:num><m:r><m:t>a</m:t></m:r></m:num><m:den><m:r><m:t>b</m:t></m:r></m:den></m:f>"
    raised = text_run("6", '<w:vertAlign w:val="superscript"/>') + text_run("2", '<w:rStyle w:val="Up"/>')
    body = [
        text_run("Pay in ") + deleted + inserted + '<w:r><w:commentReference w:id="7"/></w:r>',
        f"<m:oMath>{fraction}</m:oMath>" + text_run(" of 10") + raised + text_run(" unseen", "<w:vanish/>"),
        '<w:r><w:t>5</w:t><w:noBreakHyphen/><w:t>7</w:t></w:r><w:r><w:footnoteReference w:id="2"/></w:r>',
        '<w:r><w:pict><v:shape><v:imagedata r:id="rId0"/></v:shape></w:pict></w:r>',
    ]
    picture = io.BytesIO()
    Image.new("RGB", (2, 2)).save(picture, "PNG")
    data = docx(
        "".join(map(paragraph, body)),
        picture=picture.getvalue(),
        comments=f'<w:comment w:id="7" w:author="Ana">{paragraph("Too long &amp; late")}</w:comment>',
        footnotes=f'<w:footnote w:id="2">{paragraph("Working days.")}</w:footnote>',
        styles='<w:style w:styleId="Up"><w:rPr><w:vertAlign w:val="superscript"/></w:rPr></w:style>',
        header=paragraph("Draft"),
    )
    assert [line for line in (await read(data)).splitlines() if line] == [
        "[Page header: Draft]",
        "Pay in [deleted by Ben: 30][inserted by Ben: 90] [Comment by Ana: Too long & late]",
        r"$\frac{a}{b}$ of 10⁶²",
        "5-7[^1]",
        "[picture left out: show=1]",
        "[^1]: Working days.",
        "[The document has tracked changes that nobody has accepted yet, marked [inserted …] and [deleted …]]",
        "[Hidden text is left out]",
    ]
    path = re.fullmatch(r"\[Picture: (.*)\]\n", await read(data, show=1))[1]
    assert (folder.path / path).read_bytes() == picture.getvalue()


async def test_a_part_that_cannot_be_read_is_named(read):
    data = io.BytesIO(docx(paragraph("See below.")))
    with zipfile.ZipFile(data, "a") as archive:
        archive.writestr("word/charts/chartEx1.xml", "<chart/>")
    assert await read(data.getvalue()) == "See below.\n[Charts of the newer kinds, such as waterfalls, are left out]\n"


async def test_merged_cells_keep_the_others_in_their_columns(read):
    rows = [
        [("Team", '<w:vMerge w:val="restart"/>'), ("Costs", '<w:gridSpan w:val="2"/>'), ("Sum", "")],
        [("", "<w:vMerge/>"), ("1", ""), ("2", ""), ("3", "")],
    ]
    cells = ("".join(f"<w:tc><w:tcPr>{span}</w:tcPr>{paragraph(text)}</w:tc>" for text, span in row) for row in rows)
    table = "<w:tbl>" + "".join(f"<w:tr>{row}</w:tr>" for row in cells) + "</w:tbl>"
    assert (await read(docx(table))).startswith("Team | Costs | ← | Sum\n↑ | 1 | 2 | 3\n[In tables, ← and ↑ mark")


async def test_slides_come_in_their_order_with_their_notes(read):
    slides = [shape("Plan", '<p:ph type="title"/>') + shape("Grow"), "", shape("Spare")]
    text = await read(pptx(slides, notes="Smile", comment="Why?", hidden=2))
    assert [line for line in text.splitlines() if line] == [
        *("[Slide 1]", "## Plan", "Grow", "[Comment: Why?]", "Speaker's notes: Smile"),
        *("[Slide 2]", "[Slide 3, hidden]", "Spare"),
    ]


async def test_an_older_format_is_read_with_what_it_lacks_named(read):
    assert (await read(rb"{\rtf1\ansi Caf\'e9\par}")).startswith("Café\n[A .rtf file's comments")


async def test_a_word_document_keeps_its_tables(read):
    data = word(["R&D <costs>", [["Item", "Price"], ["Thé", 2]], "The end."])
    assert await read(data) == "R&D <costs>\n\nItem | Price\nThé | 2\n\nThe end.\n"


async def test_text_is_decoded_by_its_mark_or_as_told(read):
    assert await read(b"A line of a log that was cut\0short") == "A line of a log that was cut short\n"
    assert await read("Größe\r\n1".encode("utf-16")) == "Größe\n1\n"
    for text, encoding in [("Größe", "cp1252"), ("東京の天気は晴れです。明日は雨でしょう。", "shift_jis")]:
        assert re.fullmatch(
            rf"{text}\n\[The file does not name .* pass encoding\]\n", await read(text.encode(encoding))
        )
    assert await read("Größe".encode("cp1252"), encoding="windows-1252") == "Größe\n"


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"\x89PNG\r\n\x1a\n\0\0", "is no document or text that can be read"),
        (rb"{\rtf1 {\deleted 30}{\revised 90}}", "has tracked changes"),
        (b"%PDF-1.4 and no more", "damaged PDF"),
        (b"\xd0\xcf\x11\xe0", "old Office file"),
        (workbook({"S": [[1]]}), "use summarise_table"),
        (
            drawn_pdf("", trailer=f"/Encrypt << /Filter /Standard /V 1 /R 2 /P -4 /O ({'o' * 32}) /U ({'u' * 32}) >>"),
            "password",
        ),
    ],
    ids=["picture", "rtf", "damaged", "doc", "xlsx", "password"],
)
async def test_what_cannot_be_read_is_named(run, folder, data, cause):
    assert cause in (await run("read_file", path=folder.write("document", data))).error


async def test_a_document_that_unpacks_too_far_is_refused(run, folder):
    result = await run("read_file", path=folder.write("document", docx(" " * 20_000_000)))
    assert "more than 20 MB of XML" in result.error


async def test_a_wrong_name_lists_the_files(run, folder):
    folder.write("notes.txt", b"")
    assert "This thread has: notes.txt." in (await run("read_file", path="note.txt")).error
