"""Text files reach the model as the same text, however they were saved."""

import base64

import pytest

from tests.support.gateway import PROTOCOLS, refusal
from tests.support.wire import PDF, PNG, data_url, say

STAFF = "名前,部署,金額\r\n山田太郎,営業部,12000\r\n佐藤花子,経理部,8500\r\n"
UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be")
SAVED = [
    *((STAFF, encoding) for encoding in (*UNICODE, "shift_jis", "euc_jp", "iso2022_jp")),
    ("BMI,氏名,備考\r\n22,髙橋,①～③ ㈱テスト\r\n", "cp932"),
    ("Name;Straße\r\nMüller;Königsallee 12\r\nJürgen Weiß;Am Mühlenweg\r\n", "cp1252"),
    ("Имя,Город\r\nИван Петров,Москва\r\nАнна Смирнова,Казань\r\n", "cp1251"),
    ("姓名,部门,金额\r\n张三,销售部,1200\r\n李四,财务部,800\r\n", "gbk"),
    ("\x1b[31mfailed\x1b(B\x1b[m\n" * 9, "utf-8"),
    ("1,2\n" * 60_000 + "東京", "utf-8"),
    ("", "utf-8"),
]
KANA = "ｱｲｳ,ﾔﾏﾀﾞ ﾀﾛｳ,100\r\n"  # too little to detect


def inline(data, content_type="text/csv"):
    return {"type": "input_file", "filename": "a.csv", "file_data": data_url(content_type, data)}


def uploaded(gateway, data, content_type="application/octet-stream"):
    files = {"file": ("a.csv", data, content_type)}
    file_id = gateway.http.post("/v1/files", files=files, data={"purpose": "user_data"}).json()[
        "id"
    ]
    assert gateway.http.get(f"/v1/files/{file_id}/content").content == data
    return {"type": "input_file", "file_id": file_id}


def text_sent(gateway, upstream, model, part):
    gateway.ask(say("user", part), model=model)
    if model == "responses":
        header, _, data = upstream.last["input"][0]["content"][0]["file_data"].partition(",")
        assert header in ("data:text/csv;base64", "data:text/plain;base64")
        return base64.b64decode(data).decode()
    content = upstream.last["messages"][0]["content"]
    text = content if model == "chat" else content[0]["text"]
    return text.removeprefix('<file name="a.csv">\n').removesuffix("\n</file>")


@pytest.mark.parametrize("model", PROTOCOLS)
def test_an_undeclared_encoding_is_detected(gateway, upstream, model):
    for text, encoding in SAVED:
        for part in (inline(text.encode(encoding)), uploaded(gateway, text.encode(encoding))):
            assert text_sent(gateway, upstream, model, part) == text, encoding


@pytest.mark.parametrize("model", PROTOCOLS)
def test_a_declared_charset_wins(gateway, upstream, model):
    for text, encoding, charset in (
        (KANA + "①", "cp932", "Shift_JIS"),
        (KANA, "cp932", '"windows-31j"'),
        ("Ã©€", "cp1252", "iso-8859-1"),
        ("é", "utf-16-be", "UTF-16BE"),
    ):
        data, content_type = text.encode(encoding), f"text/csv;charset={charset}"
        for part in (inline(data, content_type), uploaded(gateway, data, content_type)):
            assert text_sent(gateway, upstream, model, part) == text


@pytest.mark.parametrize("model", PROTOCOLS)
def test_doubt_is_a_400_that_names_the_cause(gateway, model):
    for content_type, cause in (
        ("text/csv", "encoding is uncertain"),
        ("text/csv;charset=utf-8", "not valid utf-8 at byte 0"),
        ("text/csv;charset=klingon", "unknown charset 'klingon'"),
        ("text/csv;charset=punycode", "unknown charset 'punycode'"),
    ):
        reply = gateway.post(say("user", inline(KANA.encode("cp932"), content_type)), model=model)
        assert refusal(reply)[0] == 400 and cause in reply.text and "a.csv" in reply.text


def test_a_native_upstream_gets_decoded_text_and_not_a_url(start, upstream):
    gateway = start(server={"public_url": "https://gw.example.com/"})
    part = uploaded(gateway, STAFF.encode("cp932"))
    assert text_sent(gateway, upstream, "responses", part) == STAFF


def test_a_native_upstream_gets_binary_files_unchanged(gateway, upstream):
    part = inline(bytes(range(256)), "application/x-custom")
    gateway.ask(say("user", part), model="responses")
    assert upstream.last["input"][0]["content"] == [part]


def test_media_labelled_as_text_is_relabelled(gateway, upstream):
    response = gateway.ask(say("user", inline(PNG), inline(PDF)), model="messages")
    sources = [block["source"] for block in upstream.last["messages"][0]["content"]]
    assert [source["media_type"] for source in sources] == ["image/png", "application/pdf"]
    assert "media_relabelled" in gateway.trace(response)["repaired"]
