"""Picks the writer and the reader for a route's protocol."""

from typing import assert_never

from respgate.codec.dialect import Plan
from respgate.codec.fields import Notes, unsupported
from respgate.codec.json import encode
from respgate.codec.pure import chat_writer, messages_writer, responses_writer
from respgate.codec.pure.builder import Builder
from respgate.codec.pure.chat_reader import ChatReader
from respgate.codec.pure.controls import Controls
from respgate.codec.pure.dialect import Target
from respgate.codec.pure.envelope import Envelope
from respgate.codec.pure.history import History
from respgate.codec.pure.logprobs import Logprobs
from respgate.codec.pure.messages_reader import MessagesReader
from respgate.codec.pure.reply import Reply, ReplyReader
from respgate.codec.pure.request import Request
from respgate.codec.pure.responses_reader import ResponsesReader
from respgate.codec.pure.seal import Sealer


class Convertible(Request):
    """The engine's request: a parsed body that can be written for any route."""

    def convert(
        self, target: Target, sealer: Sealer, trace_id: str, now: int, plan: Plan
    ) -> tuple[bytes, Reply]:
        """The upstream request body, and the reader of its reply."""
        dialect, notes = target.dialect, Notes()
        if self.generate and not self.input and not self.fields.instructions:
            raise unsupported("input", "is empty")
        if self.had_lone_surrogates:
            notes.repair("lone_surrogate")
        stream = plan.stream or dialect.quirks.always_stream
        envelope = Envelope(self, dialect.public_name, trace_id, now, plan)
        reader: ReplyReader
        logprobs = None
        match dialect.protocol:
            case "chat":
                history = History(self, target, sealer, notes)
                controls = Controls(self, history, target, plan, notes)
                body = chat_writer.write(self, history, controls, stream)
                client_tools, reader = history.tools.client_tools(), ChatReader(dialect)
                if controls.top_logprobs is not None:
                    logprobs = Logprobs(controls.top_logprobs)
            case "messages":
                history = History(self, target, sealer, notes)
                controls = Controls(self, history, target, plan, notes)
                body = messages_writer.write(self, history, controls, stream)
                client_tools, reader = (
                    history.tools.client_tools(),
                    MessagesReader(dialect.vocabulary),
                )
            case "responses":
                body = responses_writer.write(self, dialect, sealer, stream, plan.checkpoint, notes)
                input_tools = encode(self.input_tools())
                client_tools, reader = {}, ResponsesReader(input_tools)
                envelope.is_native = True
                envelope.request_bytes += len(input_tools)
                notes.output_limit = None if plan.checkpoint else self.max_output_tokens
            case _:
                assert_never(dialect.protocol)
        origin = {"issuer": dialect.issuer}
        if notes.instruction:
            origin["instruction"] = notes.instruction
        builder = Builder(envelope, sealer, origin, client_tools, self.compacts, plan.checkpoint)
        builder.logprobs = logprobs
        return body, Reply(reader, builder, notes)
