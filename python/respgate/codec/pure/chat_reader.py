"""Reads a Chat Completions reply, with every provider's departures from it."""

from typing import Any

from respgate.codec.dialect import Dialect
from respgate.codec.json import Object, array_of, count_of, encode, object_of, text_of
from respgate.codec.pure.builder import Builder
from respgate.codec.pure.call_tracker import CallTracker, Fragment, arguments_of
from respgate.codec.pure.ending import Ending, fail_unreadable
from respgate.codec.pure.think_tags import ThinkTags
from respgate.codec.reasoning_details import merge_detail

_REASONING = ("reasoning_content", "reasoning", "reasoning_text", "thinking")


class StreamedText:
    """The text so far of one member, against which a restatement of it is checked."""

    def __init__(self) -> None:
        self._text = bytearray()

    def take(self, text: str, restates: bool) -> str:
        """The part of `text` that the client lacks."""
        data = text.encode()
        # Comparing only with text of a like size keeps the work linear.
        if restates and len(self._text) <= 2 * len(data):
            if data.startswith(self._text):
                data = data[len(self._text) :]
            elif data.strip(b" \t\r\n") == self._text.strip(b" \t\r\n"):
                data = b""
            text = data.decode()
        self._text += data
        return text


class ChatReader:
    """Reads every choice: only one is asked for, but some servers spread it over several."""

    def __init__(self, dialect: Dialect) -> None:
        self._vocabulary = dialect.vocabulary
        self._tags = ThinkTags(dialect.quirks.think_tags)
        self._calls = CallTracker(names_are_whole=False)
        self._ending = Ending(dialect.vocabulary, "finish_reason")
        self._content, self._reasoning, self._refusal = (
            StreamedText(),
            StreamedText(),
            StreamedText(),
        )
        self._citations: list[Any] = []
        self._saw_choice = False
        self._saw_details = False
        self._saw_annotations = False

    def event(self, event: Object, builder: Builder) -> None:
        self._read(event, False, builder)

    def whole(self, body: Object, builder: Builder) -> None:
        self._read(body, True, builder)

    def _read(self, event: Object, is_whole: bool, builder: Builder) -> None:
        choices = array_of(event, "choices")
        first, meter = choices[0] if choices else None, builder.envelope.meter
        usage = object_of(event, "usage") or object_of(first, "usage")
        if usage or "x_groq" in event:
            meter.read_openai(usage or object_of(event["x_groq"], "usage"))
        if "service_tier" in event:
            meter.read_tier(event)
        if "citations" in event:
            self._citations = array_of(event, "citations") or self._citations
        for choice in choices:
            if type(choice) is dict and builder.envelope.status == "in_progress":
                if builder.logprobs:
                    tokens = array_of(choice.get("logprobs"), "content")
                    builder.envelope.other_bytes += builder.logprobs.add(tokens)
                self._choice(choice, is_whole, builder)
                if builder.logprobs:
                    builder.write_late_logprobs(builder.logprobs.end_choice())

    def _choice(self, choice: Object, is_whole: bool, builder: Builder) -> None:
        self._saw_choice = True
        self._ending.record(choice.get("finish_reason"))
        if "native_finish_reason" in choice:
            self._ending.record(choice["native_finish_reason"], if_unknown="")
        if choice.get("error") and type(choice["error"]) in (dict, str):
            builder.abort(encode({"error": choice["error"]}))
            return
        delta, message = object_of(choice, "delta"), object_of(choice, "message")
        offset = (count_of(choice, "index") or 0) << 32  # keeps the choices' call indexes apart
        if is_whole and message:
            delta, message = message, delta
        undeliverable = self._message(delta, offset, builder, is_whole=is_whole)
        if message and not undeliverable:
            undeliverable = self._message(message, offset, builder, is_whole=True, beside=delta)
        text = text_of(choice, "text")
        if text and not any(_is_filled(one.get("content")) for one in (delta, message)):
            self._write_content(text, False, builder)
        if undeliverable:
            fail_unreadable(undeliverable, builder)
        elif not self._ending.unread and not builder.has_answer():
            self._ending.unread = self._unread(choice, delta, message)

    def _unread(self, choice: Object, delta: Object, message: Object) -> str:
        for key in ("delta", "message"):
            if type(choice.get(key)) is not dict and _is_filled(choice.get(key)):
                return key
        if _is_filled(choice.get("content")) or _is_filled(choice.get("tool_calls")):
            return "choices"
        members = (*choice.items(), *delta.items(), *message.items())
        return next((key for key, value in members if self._is_unread(key, value)), "")

    def _is_unread(self, key: str, value: Any) -> bool:
        if not _is_filled(value):
            return False
        if key in ("text", "refusal", *_REASONING):
            return type(value) is not str
        if key in ("tool_calls", "function_call"):
            return type(value) is str
        return key not in self._vocabulary.chat_members

    def _message(
        self,
        message: Object,
        offset: int,
        builder: Builder,
        is_whole: bool,
        beside: Object | None = None,
    ) -> str:
        """Reads a delta or a message; one that comes `beside` a delta may restate earlier ones.

        Returns the name of any output in it that cannot be delivered.
        """
        restates, content = beside is not None, message.get("content")
        # Nearly every chunk is text alone, which needs none of the look-ups below.
        if not restates and type(content) is str and len(message) == 1:
            self._write_content(content, False, builder)
            return ""
        if not (beside and any(text_of(beside, key) for key in _REASONING)):
            self._read_reasoning(message, restates, builder)
        if not (beside and _is_filled(beside.get("content"))):
            parts = content if type(content) is list else [content] if _is_filled(content) else []
            if undeliverable := self._read_parts(parts, restates, builder):
                return undeliverable
        if refusal := text_of(message, "refusal"):
            builder.write("refusal", self._refusal.take(refusal, restates))
        if not (restates and self._saw_annotations):
            for annotation in array_of(message, "annotations"):
                self._saw_annotations = True
                cited = object_of(annotation, "url_citation")
                start, end = count_of(cited, "start_index") or 0, count_of(cited, "end_index") or 0
                builder.cite(text_of(cited, "url"), text_of(cited, "title"), start, end)
        self._read_calls(message, offset, is_whole, restates, builder)
        return next(
            (key for key in self._vocabulary.chat_media if _is_filled(message.get(key))), ""
        )

    def _read_calls(
        self, message: Object, offset: int, is_whole: bool, restates: bool, builder: Builder
    ) -> None:
        entries = _call_entries(message)
        for position, entry in enumerate(entries):
            self._tags.flush(builder)
            if builder.logprobs:
                builder.logprobs.note_other()
            fragment = _fragment(entry)
            is_listed = is_whole or fragment.index is None and len(entries) > 1
            if is_listed and fragment.name:
                fragment.index = position
            if fragment.index is not None:
                fragment.index += offset
            if restates:
                self._calls.restate(position, fragment, builder)
            else:
                self._calls.add(fragment, builder)

    def _read_reasoning(self, message: Object, restates: bool, builder: Builder) -> None:
        key = next((key for key in _REASONING if text_of(message, key)), "")
        if key:
            text = self._reasoning.take(message[key], restates)
            builder.write_reasoning(key if key == "reasoning_content" else "reasoning", text)
        if restates and self._saw_details:
            return
        for detail in array_of(message, "reasoning_details"):
            if type(detail) is dict:
                self._saw_details = True
                builder.envelope.other_bytes += len(text_of(detail, "text"))  # it is kept twice
                if not key:
                    text = text_of(detail, "text") or text_of(detail, "summary")
                    builder.write_reasoning("details", self._reasoning.take(text, restates))
                merge_detail(builder.reasoning_state().setdefault("details", []), detail)

    def _read_parts(self, parts: list[Any], restates: bool, builder: Builder) -> str:
        for part in parts:
            if type(part) is str:
                self._write_content(part, restates, builder)
                continue
            kind, text = text_of(part, "type"), text_of(part, "text")
            reasoning = text_of(part, "thinking") + "".join(
                text_of(piece, "text") for piece in array_of(part, "thinking")
            )
            if kind in ("thinking", "reasoning", "reasoning_text"):
                reasoning, text = reasoning or text or text_of(part, "reasoning"), ""
            elif kind == "refusal":
                builder.write("refusal", self._refusal.take(text_of(part, "refusal"), restates))
            elif not (text or reasoning or _is_blank_part(part, kind)):
                return kind or "content"
            builder.write_reasoning("parts", self._reasoning.take(reasoning, restates))
            self._write_content(text, restates, builder)
        return ""

    def _write_content(self, text: str, restates: bool, builder: Builder) -> None:
        if text:
            self._tags.feed(self._content.take(text, restates), builder)

    def finish(self, builder: Builder, is_terminated: bool) -> None:
        # Snowflake never gives a reason, so a stream's `[DONE]` stands in for one.
        if self._ending.reason or is_terminated and self._saw_choice:
            self._tags.flush(builder)
            for url in self._citations:
                if type(url) is str:
                    builder.cite(url, url, 0, 0)
            self._content = self._reasoning = self._refusal = StreamedText()  # frees their text
            self._ending.close(self._calls, builder)


def _is_filled(value: Any) -> bool:
    return bool(value) and type(value) in (str, list, dict)


def _is_blank_part(part: Any, kind: str) -> bool:
    """Whether a content part without text is known to hold nothing else."""
    if kind:
        return kind in ("text", "output_text", "reference")
    return not _is_filled(part) or type(part) is dict and ("text" in part or "thinking" in part)


def _call_entries(message: Object) -> list[Any]:
    """Servers that send both forms repeat the first call in the legacy `function_call`."""
    single = object_of(message, "tool_calls") or object_of(message, "function_call")
    return array_of(message, "tool_calls") or ([single] if single else [])


def _fragment(entry: Any) -> Fragment:
    function = object_of(entry, "function")
    custom = {} if function else object_of(entry, "custom")
    body = function or custom or (entry if type(entry) is dict else {})
    return Fragment(
        index=count_of(entry, "index"),
        id=text_of(entry, "id"),
        name=text_of(body, "name"),
        arguments=arguments_of(body.get("input" if custom else "arguments")),
        is_raw=bool(custom),
        extra=object_of(entry, "extra_content"),
    )
