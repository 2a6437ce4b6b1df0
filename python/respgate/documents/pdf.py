"""A PDF's text, page by page, through PDFium."""

import ctypes
from collections.abc import Callable
from typing import Any

import pypdfium2
from pypdfium2 import raw

from respgate.documents import ENCRYPTED, Lines, Unreadable

_SOFT_HYPHENS = dict.fromkeys((0x02, 0xFFFE))  # what PDFium puts in a word that a line broke


def read(data: bytes, lost: set[str]) -> Lines:
    """Nothing if no page has text."""
    try:
        document = pypdfium2.PdfDocument(data)
    except pypdfium2.PdfiumError as error:
        if error.err_code in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY):
            raise Unreadable(ENCRYPTED) from None
        raise
    document.init_forms()
    held: list[str] = []
    for index in range(len(document)):
        page = document[index]
        text = page.get_textpage().get_text_range().translate(_SOFT_HYPHENS)
        text = "\n".join((*text.splitlines(), *_annotations(document, page))).strip()
        if any(True for _ in page.get_objects([raw.FPDF_PAGEOBJ_IMAGE])):
            lost.add("images")
        page.close()
        label = document.get_page_label(index)
        printed = f", numbered {label}" if label not in ("", str(index + 1)) else ""
        held.append(f"[Page {index + 1}{printed}{'' if text else ': no text'}]")
        if text:
            yield from (*held, text)
            held.clear()
        else:
            lost.add("pages_without_text")
    if len(held) < len(document):
        yield from held


def _annotations(document: Any, page: Any) -> Lines:
    """What was typed into a form or a comment, which is no part of the page's own text."""
    form = document.formenv
    for index in range(raw.FPDFPage_GetAnnotCount(page)):
        annotation = raw.FPDFPage_GetAnnot(page, index)
        kind = raw.FPDFAnnot_GetSubtype(annotation)
        if kind == raw.FPDF_ANNOT_WIDGET and form:
            if value := _string(raw.FPDFAnnot_GetFormFieldValue, form, annotation):
                name = _string(raw.FPDFAnnot_GetFormFieldName, form, annotation)
                yield f"[Field {name}: {value}]"
        elif kind not in (raw.FPDF_ANNOT_LINK, raw.FPDF_ANNOT_POPUP) and (
            comment := _string(raw.FPDFAnnot_GetStringValue, annotation, b"Contents")
        ):
            yield f"[Comment: {comment}]"
        raw.FPDFPage_CloseAnnot(annotation)


def _string(getter: Callable[..., int], *arguments: Any) -> str:
    """PDFium gives a string's size first, and then fills a buffer with UTF-16."""
    size = getter(*arguments, None, 0)
    buffer = ctypes.create_string_buffer(size)
    getter(*arguments, ctypes.cast(buffer, ctypes.POINTER(raw.FPDF_WCHAR)), size)
    return buffer.raw[:-2].decode("utf-16-le", "replace")
