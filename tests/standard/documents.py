"""Makes the PDF, Word and PowerPoint files that the tests read, from their raw parts."""

import io
import zipfile

OFFICE = "http://schemas.openxmlformats.org/officeDocument/2006"
PACKAGE = "http://schemas.openxmlformats.org/package/2006"
NAMESPACES = (
    f'xmlns:r="{OFFICE}/relationships" xmlns:m="{OFFICE}/math"'
    ' xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main"'
    ' xmlns:p="http://schemas.openxmlformats.org/presentationml/2006/main"'
    ' xmlns:a="http://schemas.openxmlformats.org/drawingml/2006/main"'
    ' xmlns:v="urn:schemas-microsoft-com:vml"'
)
# A picture of one red pixel, stretched over the page.
SCAN = "q 595 0 0 842 0 0 cm BI /W 1 /H 1 /CS /RGB /BPC 8 /F /AHx ID ff0000> EI Q"


def at(x, y, text, size=10):
    """Draws text in a font whose characters are all 0.6 of its size wide."""
    return f"BT /F {size} Tf {x} {y} Td <{text.encode('cp1252').hex()}> Tj ET "


def grid(rows, edges, top=700):
    """Draws a table column by column, from the right. A negative edge is where a column's text ends."""
    return "".join(
        at(edge if edge > 0 else -edge - 6 * len(row[column]), top - 14 * number, row[column])
        for column, edge in reversed(list(enumerate(edges)))
        for number, row in enumerate(rows)
    )


def drawn_pdf(*pages, annotations="", font="/Subtype /Type1 /BaseFont /Courier /Encoding /WinAnsiEncoding", trailer=""):
    """Makes a PDF from each page's drawing commands."""
    kids = " ".join(f"{3 + 2 * index} 0 R" for index in range(len(pages)))
    objects = [
        "<< /Type /Catalog /Pages 2 0 R /AcroForm << /Fields [] >> >>",
        f"<< /Type /Pages /Kids [{kids}] /Count {len(pages)} /MediaBox [0 0 595 842] >>",
    ]
    for commands in pages:
        resources = f"<< /Font << /F << /Type /Font {font} >> >> >>"
        contents = f"/Contents {len(objects) + 2} 0 R /Annots [{annotations}]"
        objects.append(f"<< /Type /Page /Parent 2 0 R /Resources {resources} {contents} >>")
        objects.append(f"<< /Length {len(commands)} >>\nstream\n{commands}\nendstream")
    body = "".join(f"{number} 0 obj\n{content}\nendobj\n" for number, content in enumerate(objects, 1))
    # Readers rebuild the table of objects where it is missing.
    return f"%PDF-1.4\n{body}trailer\n<< /Root 1 0 R {trailer} >>\n%%EOF\n".encode()


def run(text, style=""):
    return f'<w:r><w:rPr>{style}</w:rPr><w:t xml:space="preserve">{text}</w:t></w:r>'


def paragraph(content, style=""):
    return f"<w:p><w:pPr>{style}</w:pPr>{content if content.startswith('<') else run(content)}</w:p>"


def docx(body, picture=b"", **parts):
    """Makes a .docx from its body's XML. Each of `parts` is the content of another part, such as `numbering`."""
    files = {"word/document.xml": _root("w:document", f"<w:body>{body}</w:body>"), "word/media/1.png": picture}
    for name, content in parts.items():
        files[f"word/{name}.xml"] = _root({"header": "w:hdr"}.get(name, f"w:{name}"), content)
    links = [("image", "media/1.png"), *((name, f"{name}.xml") for name in parts)]
    files["word/_rels/document.xml.rels"] = _relationships(links)
    return _archive("word/document.xml", "wordprocessingml.document", files)


def shape(text, placeholder=""):
    names = f'<p:nvSpPr><p:cNvPr id="2" name=""/><p:cNvSpPr/><p:nvPr>{placeholder}</p:nvPr></p:nvSpPr>'
    return f"<p:sp>{names}<p:spPr/><p:txBody><a:p><a:r><a:t>{text}</a:t></a:r></a:p></p:txBody></p:sp>"


def pptx(slides, notes, comment, hidden):
    """Makes a .pptx whose files are numbered against the order of its slides. The first has notes and a comment."""
    numbers = range(len(slides), 0, -1)
    listed = "".join(f'<p:sldId id="{256 + index}" r:id="rId{index}"/>' for index in range(len(slides)))
    first_links = [("notesSlide", "../notesSlides/notesSlide1.xml"), ("comments", "../comments/comment1.xml")]
    files = {
        "ppt/presentation.xml": _root("p:presentation", f"<p:sldIdLst>{listed}</p:sldIdLst>"),
        "ppt/_rels/presentation.xml.rels": _relationships(("slide", f"slides/slide{n}.xml") for n in numbers),
        f"ppt/slides/_rels/slide{numbers[0]}.xml.rels": _relationships(first_links),
        "ppt/notesSlides/notesSlide1.xml": _root("p:notes", _shapes(shape(notes, '<p:ph type="body"/>'))),
        "ppt/comments/comment1.xml": _root("p:cmLst", f'<p:cm authorId="0"><p:text>{comment}</p:text></p:cm>'),
    }
    for index, shapes in enumerate(slides):
        state = 'show="0"' if index == hidden else ""
        files[f"ppt/slides/slide{numbers[index]}.xml"] = _root("p:sld", _shapes(shapes), state)
    return _archive("ppt/presentation.xml", "presentationml.presentation", files)


def _shapes(shapes):
    return f"<p:cSld><p:spTree>{shapes}</p:spTree></p:cSld>"


def _root(name, content, attributes=""):
    return f"<{name} {NAMESPACES} {attributes}>{content}</{name}>"


def _relationships(links):
    listed = "".join(
        f'<Relationship Id="rId{index}" Type="{OFFICE}/relationships/{kind}" Target="{target}"/>'
        for index, (kind, target) in enumerate(links)
    )
    return f'<Relationships xmlns="{PACKAGE}/relationships">{listed}</Relationships>'


def _archive(main, kind, files):
    main_type = f"application/vnd.openxmlformats-officedocument.{kind}.main+xml"
    types = f'<Override PartName="/{main}" ContentType="{main_type}"/>'
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("[Content_Types].xml", f'<Types xmlns="{PACKAGE}/content-types">{types}</Types>')
        archive.writestr("_rels/.rels", _relationships([("officeDocument", main)]))
        for name, content in files.items():
            archive.writestr(name, content)
    return data.getvalue()
