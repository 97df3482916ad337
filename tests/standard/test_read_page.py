"""`read_page` gives a page's text as a browser shows it."""

import pytest

from benchmarks.live.formats import pdf

PAGE = """<html><head><meta charset="windows-1252"><title>Café &amp; bar</title><style>p { margin: 0 }</style></head>
<body><nav>Menu</nav><h1>Prices</h1><p>See <a href="../more">the rest</a>.</p><script>track()</script>
<table><tr><th>Item</th><th>Price</th></tr><tr><td><p>Tea</p></td><td>€2</td></tr></table></body></html>"""
SHOWN = {
    "10<sup>6</sup> and 10<sup>-3</sup> of H<sub>2</sub>O": "10⁶ and 10⁻³ of H₂O",
    "2<sup>n+1</sup> x<sub><i>max</i></sub>": "2^(n+1) x_(max)",
    "<dl><dt>Port</dt><dd>80</dd><dt>Size</dt><dd>2</dd></dl>": "Port\n80\nSize\n2",
    "<details><summary>More</summary>Text</details><figcaption>One</figcaption>Two": "More\nText\nOne\nTwo",
    "<del>20</del>15": "~~20~~15",
    'a<span hidden>b</span><div style="color: red; display: none">c</div>': "a",
    "<select><option>1</option><option>2</option></select>": "1\n2",
    "<ol><li>One</li><li>Two</li></ol>": " 1. One\n 2. Two",
    '<ol><li value="4">Four<li>Five</ol><ol reversed><li>Two<li>One</ol>': "4. Four\n5. Five\n2. Two\n1. One",
    '<input type="checkbox" checked>Yes <input type=radio>No <input value="Zoe"><input type=hidden value=x>.': (
        "☒ Yes ☐ No [Zoe] ."
    ),
    "<select><option>1</option><option selected>2</option><option>3</option></select>": "1\n2 (chosen)\n3",
    "<math><mfrac><mrow><mi>a</mi><mo>+</mo><mn>1</mn></mrow><msqrt><mn>2</mn></msqrt></mfrac></math>": "(a+1)/(√(2))",
    "<table><tr><td>a<br>b<td><div>1|2</div><td hidden>x<td><font>c<td><p>9</table>": "a / b | 1\\|2 | c | 9",
    '<span style="text-decoration: line-through">20</span> <span aria-checked="true"></span>Yes': "~~20~~ ☒ Yes",
    "<footer>Call 555</footer>": "Call 555",
}


async def test_a_page_becomes_text(run, site):
    site.page("/a/b", PAGE.encode("cp1252"), content_type="text/html")
    result = await run("read_page", url=f"{site.url}/a/b")
    text = "Café & bar\n\nPrices\n\nSee the rest.\n\nItem | Price\nTea | €2\n"
    assert result.output == f"{text}[Left out: navigation menus (pass links)]\n", result.error
    linked = (await run("read_page", url=f"{site.url}/a/b", links=True)).output
    assert f"the rest [{site.url}/more]" in linked
    assert "Menu" in linked


async def test_merged_cells_keep_the_others_in_their_columns(run, site):
    rows = '<tr><th rowspan=2>Plan<th colspan=2>Has<th>Fee<tr><td><img alt="Yes"><td><td>5'
    site.page("/", f"<table>{rows}</table><iframe></iframe>".encode(), content_type="text/html")
    lines = (await run("read_page", url=site.url)).output.splitlines()
    assert lines[:2] == ["Plan | Has | ← | Fee", "↑ | [Yes] |  | 5"]
    assert lines[-1] == "[Left out: pictures, embedded pages]"


async def test_markup_keeps_its_meaning(run, site):
    site.page("/", "<p>§</p>".join(SHOWN).encode(), content_type="text/html")
    result = await run("read_page", url=site.url)
    assert [part.strip("\n") for part in result.output.split("§")] == list(SHOWN.values())


async def test_an_attached_page_is_read_like_any_other(run, folder):
    path = folder.write("prices.html", PAGE.encode("cp1252"))
    assert "Tea | €2" in (await run("read_page", path=path)).output
    assert "read_page, with path" in (await run("read_file", path=path)).output
    assert "either url or path" in (await run("read_page")).error


LATE = f"<!--{'x' * 5000}-->"
ENCODED = {
    "late meta": (f'{LATE}<meta charset="shift_jis"><p>', "東京", "shift_jis", "text/html"),
    "late pragma": (f'{LATE}<meta http-equiv=Content-Type content="a; charset=koi8-r">', "Да", "koi8-r", "text/html"),
    "false meta": ('<!-- <meta charset="koi8-r"> --><script charset="latin1"></script>', "東京", "utf-8", "text/html"),
    "mark": ("<p>", "東京", "utf-16", "text/html; charset=utf-8"),
    "header": ('<meta charset="utf-8">', "東京", "euc-jp", "text/html; charset=euc-jp"),
    "xml": ('<?xml version="1.0" encoding="euc-jp"?><a>', "東京", "euc-jp", "application/rss+xml"),
    "unknown label": ("", "東京", "utf-8", "text/plain; charset=nonsense"),
    "unnamed western": ("<p>", "Café – 5 €", "cp1252", "text/html"),
    "unnamed cyrillic": (f"{LATE}<p>", "Это страница о погоде в Москве.", "cp1251", "text/html"),
    "unnamed japanese": (f"{LATE}<p>", "東京の天気は晴れです。明日は雨でしょう。", "shift_jis", "text/html"),
}


@pytest.mark.parametrize("case", ENCODED)
async def test_the_encoding_is_the_one_that_a_browser_takes(run, site, case):
    markup, text, encoding, content_type = ENCODED[case]
    site.page("/", (markup + text).encode(encoding), headers={"Content-Type": content_type})
    output = (await run("read_page", url=site.url)).output
    assert text in output
    assert ("does not name its encoding" in output) == case.startswith("unnamed")


async def test_a_long_text_comes_in_parts(run, site):
    site.page("/", b"0123456789", content_type="application/json")
    result = await run("read_page", url=site.url, start=2, max_chars=3)
    assert result.output == "234\n\n[5 more characters: run again with start=5]\n"


async def test_what_is_no_page_is_explained(run, site):
    site.page("/gone", b"", status=404)
    site.page("/app", b"<script>render()</script>", content_type="text/html")
    assert "answered 404" in (await run("read_page", url=f"{site.url}/gone")).error
    assert "may need JavaScript" in (await run("read_page", url=f"{site.url}/app")).output


async def test_a_linked_document_is_saved_for_read_file(run, site):
    site.page("/terms.pdf", pdf([["Thirty days."]]), content_type="application/pdf")
    url = f"{site.url}/terms.pdf"
    assert "application/pdf, not text. Pass save" in (await run("read_page", url=url)).error
    saved = await run("read_page", url=url, save=True)
    assert saved.files == ()
    assert "Thirty days." in (await run("read_file", path=saved.output.split()[-1])).output


async def test_figures_that_are_laid_out_apart_do_not_run_together(run, folder):
    page = b'<div style="display: flex"><span>10</span><span>200</span></div><p><span>20</span><span>26</span>'
    assert (await run("read_page", path=folder.write("page.html", page))).output.split() == ["10", "200", "2026"]
