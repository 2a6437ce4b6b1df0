"""Writes the golden files' inputs and routes into the folder given, for rust/fuzz."""

import json
import sys
from collections import defaultdict
from pathlib import Path

import msgspec

from tests.golden.cases import CASES, reply_bytes
from tests.golden.responses_client import request_of
from tests.support.codec import Codec


def _http_responses(body):
    """The body under each kind of framing."""
    head = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n"
    return {
        "sized": head + b"content-length: %d\r\n\r\n%b" % (len(body), body),
        "chunked": b"HTTP/1.1 100 Continue\r\n\r\n%btransfer-encoding: chunked\r\n\r\n" % head
        + b"%x;a=b\r\n%b\r\n0\r\ntrailer: 1\r\n\r\n" % (len(body), body),
        "until-close": head + b"connection: close\r\n\r\n" + body,
    }


def _seeds(case, codec):
    """Inputs by their path in the corpus, which starts with their target's name."""
    name = case.name.replace("/", "-")
    seeds = {f"request/{name}": json.dumps(request_of(case, codec)).encode()}
    if case.is_reply:
        body = reply_bytes(case.given["upstream_reply"])
        seeds[f"{case.upstream_protocol}_reply/{name}"] = body
        if case.upstream_protocol == "chat":
            seeds[f"sse/{name}"] = body
            for framing, response in _http_responses(body).items():
                seeds[f"http_response/{name}-{framing}"] = response
    return seeds


def main(corpus):
    dialects = defaultdict(set)
    for case in (case for case in CASES if case.client_protocol == "responses"):
        codec = Codec("python", case.upstream_protocol, **case.route)
        dialects[case.upstream_protocol].add(msgspec.json.encode(codec.dialect))
        for name, seed in _seeds(case, codec).items():
            (corpus / name).parent.mkdir(parents=True, exist_ok=True)
            (corpus / name).write_bytes(seed)
    for protocol, found in dialects.items():
        (corpus / f"{protocol}.jsonl").write_bytes(b"\n".join(sorted(found)))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
