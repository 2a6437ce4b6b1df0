"""The text that each kind of document gives."""

import datetime
import re

import docx
import openpyxl
import pytest
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls

from respgate.documents import Unreadable
from respgate.documents.__main__ import text_of
from respgate.documents.cell_formats import shown
from respgate.gateway.history import extraction
from respgate.gateway.history.media import DOCUMENTS, document_kind
from tests.support.documents import PICTURE, edited, locked_pdf, pdf, saved, word, workbook
from tests.support.wire import PNG

SHEET = "xl/worksheets/sheet1.xml"
LOCKED_OFFICE = b"\xd0\xcf\x11\xe0" + bytes(600) + "EncryptedPackage".encode("utf-16-le")


def read(kind, data):
    lost = set()
    return text_of(kind, data, lost).decode().splitlines(), lost


def test_a_pdfs_pages():
    labels = b"/PageLabels<</Nums[0<</S/r>> 1<</S/D/St 2>>]>>"
    assert read("pdf", pdf("One\nTwo", PICTURE, "Three", catalog=labels)) == (
        ["[Page 1, numbered i]", "One", "Two", "[Page 2: no text]", "[Page 3]", "Three"],
        {"images", "pages_without_text"},
    )


def test_a_filled_form_and_a_comment():
    field = b"<</Type/Annot/Subtype/Widget/FT/Tx/T(Name)/V(Ada)/Rect[0 0 99 20]>>"
    note = b"<</Subtype/FreeText/Contents(Check this)/Rect[0 0 9 9]>>"
    form = b"/AcroForm<</Fields[4 0 R]>>"
    data = pdf("Form", more=[field], annotations=b"4 0 R " + note, catalog=form)
    assert read("pdf", data)[0][1:] == ["Form", "[Field Name: Ada]", "[Comment: Check this]"]


def run(text):
    return f"<w:r><w:t>{text}</w:t></w:r>"


def add(document, xml):
    namespaces = f'{nsdecls("w", "m", "a")} xmlns:mc="urn:mc"'
    document.element.body.insert(-1, parse_xml(xml.replace(">", f" {namespaces}>", 1)))


def test_a_word_file_in_reading_order():
    document = docx.Document()
    document.sections[0].header.paragraphs[0].text = "Draft"
    document.sections[0].footer.paragraphs[0].text = "Acme"
    document.add_heading("Terms", 2)
    table = document.add_table(2, 3)
    table.cell(0, 0).merge(table.cell(0, 1)).text = "Wide"
    table.cell(0, 2).text, table.cell(1, 1).text = "a|b", "x\ny"
    for style in ("List Number", "List Bullet", "List Number"):
        document.add_paragraph("Item", style)
    deleted = "<w:del><w:r><w:delText>old</w:delText></w:r></w:del>"
    note = '<w:r><w:footnoteReference w:id="2"/></w:r>'
    add(document, f"<w:p>{deleted}<w:ins>{run('new')}</w:ins>{note}</w:p>")
    add(document, f"<w:sdt><w:sdtContent><w:p>{run('Control')}</w:p></w:sdtContent></w:sdt>")
    box = f"<w:txbxContent><w:p>{run('Boxed')}</w:p></w:txbxContent>"
    both = f"<mc:Choice>{box}</mc:Choice><mc:Fallback>{box}</mc:Fallback>"
    add(document, f"<w:p><w:r>{both}<a:blip/></w:r></w:p>")
    power = "<m:e><m:r><m:t>x</m:t></m:r></m:e><m:sup><m:r><m:t>2</m:t></m:r></m:sup>"
    add(document, f"<w:p><m:oMath><m:sSup>{power}</m:sSup></m:oMath></w:p>")
    notes = f'<w:footnote w:id="0"><w:p/></w:footnote><w:footnote w:id="2"><w:p>{run("Net")}</w:p>'
    relation = b'<Relationship Id="n" Type="x/footnotes" Target="footnotes.xml"/></Relationships>'
    edits = {
        "word/footnotes.xml": lambda _: (
            f"<w:footnotes {nsdecls('w')}>{notes}</w:footnote></w:footnotes>"
        ),
        "word/_rels/document.xml.rels": lambda old: old.replace(b"</Relationships>", relation),
    }
    assert read("docx", edited(saved(document), edits)) == (
        [
            *("[Header: Draft]", "## Terms", "| Wide |  | a\\|b |", "|  | x<br>y |  |", ""),
            *("1. Item", "- Item", "2. Item", "new[Footnote 2]", "Control", "[Text box: Boxed]"),
            *("x^(2)", "[Footer: Acme]", "[Footnote 2: Net]"),
        ],
        {"images"},
    )


def test_a_workbooks_sheets():
    book = openpyxl.Workbook()
    sheet = book.active
    sheet.title = "売上"
    sheet.append([datetime.date(2027, 1, 4), 0.256, "=B1*2", True])
    sheet["B1"].number_format, sheet["XFD90000"] = "0.0%", "far"
    book.create_sheet("Blank")
    book.create_sheet("Notes").append(["x"])
    book["Notes"].sheet_state = "hidden"
    wrong = {SHEET: lambda old: re.sub(rb'<dimension ref="[^"]*"', b'<dimension ref="A1"', old)}
    assert read("xlsx", edited(saved(book), wrong))[0] == [
        *(
            "[Sheet 売上]",
            "|  | A | B | C | D | XFD |",
            "| 1 | 2027-01-04 | 25.6% | =B1*2 | TRUE |",
        ),
        *("| 90000 |  |  |  |  | far |", "[Sheet Blank: empty]"),
        *("[Sheet Notes, hidden]", "|  | A |", "| 1 | x |"),
    ]


def test_a_date_in_a_built_in_japanese_format():
    edits = {"xl/styles.xml": lambda old: old.replace(b'<xf numFmtId="0"', b'<xf numFmtId="31"')}
    assert read("xlsx", edited(workbook([45000, -1]), edits))[0][-1] == "| 1 | 2023-03-15 | -1 |"


@pytest.mark.parametrize(
    ("stored", "is_calculated", "expected"),
    [(b"6", False, "6"), (b"0", False, "=A1*2"), (b"0", True, "0")],
)
def test_a_formula_gives_its_stored_result(stored, is_calculated, expected):
    edits = {SHEET: lambda old: re.sub(rb"<v ?/>|<v></v>", b"<v>%b</v>" % stored, old)}
    if is_calculated:
        edits["xl/workbook.xml"] = lambda old: old.replace(b'fullCalcOnLoad="1"', b"")
    assert read("xlsx", edited(workbook([3], ["=A1*2"]), edits))[0][-1] == f"| 2 | {expected} |"


@pytest.mark.parametrize(
    ("value", "number_format", "expected"),
    [
        (0.1 + 0.2, "General", "0.3"),
        (1234567.125, "#,##0.00", "1,234,567.13"),
        (-1234.5, '"$"#,##0.00_);[Red]\\("$"#,##0.00\\)', "($1,234.50)"),
        (-5, "0;[Red]0", "-5"),
        (-5, '"$"0', "-$5"),
        (9.5, "#,##0.00\\ [$€-407]", "9.50 €"),
        (0, '_(* #,##0_);_(* \\(#,##0\\);_(* "-"??_);_(@_)', "0"),
        (501, "00000", "00501"),
        (600001, "000\\-0000", "060-0001"),
        (2500000, '0.0,,"M"', "2.5M"),
        (12345, "0.00E+00", "1.23E+04"),
        (1.5, "0.##", "1.5"),
        (0.75, "# ?/?", "0.75"),
        (7, "@", "7"),
        (1e300, "0.0", f"1{'0' * 300}.0"),
        (datetime.datetime(2027, 1, 4, 9, 30), "m/d/yy h:mm", "2027-01-04 09:30:00"),
        (datetime.timedelta(hours=30, minutes=5), "[h]:mm", "30:05:00"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_number_reads_as_it_is_shown(value, number_format, expected):
    assert shown(value, number_format) == expected


def test_what_has_no_text_says_why():
    for kind, data, cause in (
        ("pdf", pdf(PICTURE), "no text"),
        ("pdf", locked_pdf(), "encrypted"),
        ("pdf", b"%PDF-1.4 and no more", "not a valid pdf"),
        ("docx", word(), "no text"),
        ("docx", word("cut")[:2000], "not a valid docx"),
        ("docx", LOCKED_OFFICE, "encrypted"),
        ("xlsx", workbook(), "no text"),
        ("xlsx", workbook(*[["x" * 30_000]] * 300), "over 8 MB of text"),
    ):
        with pytest.raises(Unreadable, match=cause):
            read(kind, data)


def test_a_files_bytes_outrank_its_name_and_label():
    for data, name, label, kind in (
        (word("a"), "a.pdf", DOCUMENTS["pdf"], "docx"),
        (workbook([1]), "file", "", "xlsx"),
        (pdf("a"), "a.docx", "text/plain", "pdf"),
        (word("a")[:40], "a.docx", "", "docx"),
        (LOCKED_OFFICE, "file", "", "docx"),
        (PNG, "a.pdf", DOCUMENTS["pdf"], ""),
        (b"a,b", "a.xlsx", "", ""),
        (b"PK\3\4\0 ppt/presentation.xml", "a.pptx", "", ""),
    ):
        assert document_kind(data, name, label) == kind


def test_a_full_cache_takes_from_the_key_that_holds_most():
    cache, extract = extraction._Cache(), extraction.Extract(text=bytes(7 << 20))
    cache.add("bob", "0", extract)
    for number in range(9):
        cache.add("alice", str(number), extract)
    assert cache.get("bob", "0") and not cache.get("bob", "8")
    assert [n for n in range(9) if cache.get("alice", str(n))] == [6, 7, 8]
