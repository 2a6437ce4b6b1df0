"""PDF, Word and Excel files for tests."""

import io
import zipfile
import zlib

import docx
import openpyxl

PICTURE = b"q 9 0 0 9 0 0 cm BI /W 1 /H 1 /BPC 8 /CS /G ID \x80 EI Q"


def pdf(*pages, annotations=b"", catalog=b"", trailer=b"", more=()):
    """A page is its text, or its drawing commands. `more` are objects, numbered from 4."""
    objects = [b"<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>", *more]
    kids = []
    for page in pages:
        if isinstance(page, str):
            lines = (b"(%b) Tj T*" % line.encode() for line in page.splitlines())
            page = b"BT /F 10 Tf 12 TL 40 750 Td %b ET" % b" ".join(lines)
        objects.append(stream(page))
        objects.append(
            b"<</Type/Page/Parent 2 0 R/MediaBox[0 0 612 792]/Contents %d 0 R/Annots[%b]"
            b"/Resources<</Font<</F 3 0 R>>/XObject<</X 4 0 R>>>>>>"
            % (len(objects) + 2, annotations)
        )
        kids.append(b"%d 0 R" % (len(objects) + 2))
    objects[:0] = [
        b"<</Type/Catalog/Pages 2 0 R%b>>" % catalog,
        b"<</Type/Pages/Kids[%b]/Count %d>>" % (b" ".join(kids), len(kids)),
    ]
    data, table = b"%PDF-1.4\n", b"0000000000 65535 f \n"
    for number, body in enumerate(objects, 1):
        table += b"%010d 00000 n \n" % len(data)
        data += b"%d 0 obj\n%b\nendobj\n" % (number, body)
    size = len(objects) + 1
    ending = b"trailer<</Size %d/Root 1 0 R%b>>\nstartxref\n%d\n%%%%EOF" % (
        size,
        trailer,
        len(data),
    )
    return b"%bxref\n0 %d\n%b%b" % (data, size, table, ending)


def stream(content, members=b""):
    packed = zlib.compress(content)
    return b"<<%b/Filter/FlateDecode/Length %d>>stream\n%b\nendstream" % (
        members,
        len(packed),
        packed,
    )


def locked_pdf():
    """No password opens it."""
    keys = b"/O<%b>/U<%b>" % (b"11" * 32, b"22" * 32)
    lock = b"<</Filter/Standard/V 1/R 2/P -4%b>>" % keys
    return pdf("secret", more=[lock], trailer=b"/Encrypt 4 0 R/ID[<00><00>]")


def endless_pdf():
    """Each of its forms draws the next one ten times: a billion in all, from 2 kB."""
    form = b"/Subtype/Form/BBox[0 0 9 9]/Resources<</XObject<</X %d 0 R>>>>"
    forms = [stream(b"/X Do " * 10 * (n < 9), form % (n + 5)) for n in range(10)]
    return pdf(b"/X Do", more=forms)


def saved(document):
    file = io.BytesIO()
    document.save(file)
    return file.getvalue()


def word(*paragraphs):
    document = docx.Document()
    for text in paragraphs:
        document.add_paragraph(text)
    return saved(document)


def workbook(*rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    return saved(book)


def edited(data, edits):
    """The archive, with each function applied to the part that it is given for."""
    source, file = zipfile.ZipFile(io.BytesIO(data)), io.BytesIO()
    parts = {name: source.read(name) for name in source.namelist()}
    parts |= {name: edit(parts.get(name, b"")) for name, edit in edits.items()}
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in parts.items():
            archive.writestr(name, content)
    return file.getvalue()
