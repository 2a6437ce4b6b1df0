//! Drives a reader over an upstream body, which is either one JSON object or a stream of them.

use std::ops::ControlFlow;

use crate::builder::Builder;
use crate::envelope::{ErrorObject, Status};
use crate::event_tape::EventTape;
use crate::fields::Notes;
use crate::json::replace_lone_surrogates;
use crate::logprobs::without_infinities;
use crate::long_texts::LongTexts;
use crate::sse::{LONG, Splitter, is_ping};
use crate::tape::Value;
use crate::usage::Usage;

const MAX_EVENT: usize = 64 << 20;
const MAX_REPLY: usize = 512 << 20;
/// What a delta's event may have around its text, and what is kept of that.
const FRAME: usize = 512;
const KEPT_OF_FRAME: usize = 16;
/// How often a native upstream repeats its output in closing events.
const NATIVE_REPEATS: usize = 4;

/// Reads one protocol's replies into a builder.
pub trait ReplyReader: Send + Sync {
    /// Reads one event of a stream.
    fn event(&mut self, event: Value, builder: &mut Builder);

    /// Reads an unstreamed body.
    fn whole(&mut self, body: Value, builder: &mut Builder);

    /// Closes the builder if the reply was whole. `is_terminated`: it was not just cut off.
    fn finish(&mut self, builder: &mut Builder, is_terminated: bool);
}

/// How far a reply has got, and what there is to bill.
pub struct Outcome {
    pub status: &'static str,
    pub usage: Option<Usage>,
    pub output_bytes: usize,
    pub report: Vec<u8>,
}

/// What a reply holds. See `codec/interface.py`.
pub struct ReplySize {
    pub output: usize,
    pub other: usize,
    pub pending: usize,
    pub items: usize,
    pub echo: usize,
}

impl ReplySize {
    /// The most that one step may take, in bytes of plain text that take as long.
    pub fn cost(&self) -> usize {
        self.output + self.other / 8 + self.pending + self.items * 1024
    }
}

/// Takes the place of a reader that has finished, whose memory is then free.
struct Finished;

impl ReplyReader for Finished {
    fn event(&mut self, _: Value, _: &mut Builder) {}

    fn whole(&mut self, _: Value, _: &mut Builder) {}

    fn finish(&mut self, _: &mut Builder, _: bool) {}
}

/// Reads one upstream reply, and writes what the client gets. See `codec/interface.py`.
pub struct Reply {
    decoder: Decoder,
    splitter: Splitter,
    whole: Option<Vec<u8>>,
    received: usize,
    pub notes: Notes,
}

/// Parses each payload, and passes it to the reader unless it is padding or an error.
struct Decoder {
    reader: Box<dyn ReplyReader>,
    builder: Builder,
    tape: EventTape,
    half_pair: Vec<u8>,
}

/// Where a piece of JSON came from.
#[derive(Clone, Copy, PartialEq)]
enum Payload {
    Event,
    /// The last event, which lacked its blank line and may be cut.
    Tail,
    Whole,
}

fn is_padding(data: &[u8]) -> bool {
    matches!(data, b"null" | b"\"\"" | b"[]" | b"{}") || is_ping(data)
}

impl Decoder {
    fn ended(&self) -> bool {
        self.builder.envelope.status != Status::InProgress
    }

    fn payload(&mut self, data: &[u8], is_error: bool, kind: Payload) -> ControlFlow<()> {
        let output_before = self.builder.envelope.output_bytes;
        if data == b"[DONE]" {
            self.close(true);
        } else if !is_error && kind != Payload::Whole && is_padding(data) {
            return ControlFlow::Continue(());
        } else if self.tape.index(data).is_ok() {
            self.dispatch(data, true, is_error, kind);
        } else {
            let finite = self.builder.logprobs.as_ref().map(|_| without_infinities(data));
            let repaired =
                replace_lone_surrogates(finite.as_deref().unwrap_or(data), &mut self.half_pair);
            let text = String::from_utf8_lossy(&repaired);
            let is_json = self.tape.index(text.as_bytes()).is_ok();
            self.dispatch(text.as_bytes(), is_json, is_error, kind);
        }
        let envelope = &mut self.builder.envelope;
        envelope.other_bytes += match envelope.output_bytes.saturating_sub(output_before) {
            0 => data.len(),
            added => data.len().saturating_sub(added + FRAME) + KEPT_OF_FRAME,
        };
        if data.len() > LONG {
            self.tape = EventTape::default();
        }
        if self.ended() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }

    fn dispatch(&mut self, data: &[u8], is_json: bool, is_error: bool, kind: Payload) {
        let event = if is_json { self.tape.root(data) } else { Value::absent() };
        let [error, name] = event.get_all(["error", "type"]);
        let name = name.name();
        if !event.is_object() {
            if is_error {
                self.builder.abort_with_message(&String::from_utf8_lossy(data));
            } else if kind != Payload::Tail {
                self.builder
                    .abort_with_message("The upstream sent something that is not a JSON object.");
            }
        } else if is_error
            || error.filled().is_some()
            || !error.text().is_empty()
            || *name == *b"error"
        {
            self.builder.abort(data);
        } else if kind == Payload::Whole {
            self.reader.whole(event, &mut self.builder);
        } else if !is_ping(&name) {
            self.reader.event(event, &mut self.builder);
        }
    }

    fn close(&mut self, is_terminated: bool) {
        self.reader.finish(&mut self.builder, is_terminated);
        if !self.ended() {
            self.builder.abort_with_message("The upstream's reply ended before it was complete.");
        }
    }
}

impl Reply {
    pub(crate) fn new(reader: Box<dyn ReplyReader>, builder: Builder, notes: Notes) -> Self {
        let decoder =
            Decoder { reader, builder, tape: EventTape::default(), half_pair: Vec::new() };
        Self { decoder, splitter: Splitter::default(), whole: None, received: 0, notes }
    }

    /// Whether it has completed, been cut short or failed.
    pub fn ended(&self) -> bool {
        self.decoder.ended()
    }

    /// Why the reply broke, as an upstream-style error body.
    pub fn error(&self) -> Option<&[u8]> {
        self.decoder.builder.envelope.cause.as_deref()
    }

    /// Why it was cut short, if it was.
    pub fn incomplete_reason(&self) -> &str {
        let envelope = &self.decoder.builder.envelope;
        if envelope.status == Status::Incomplete { &envelope.incomplete_reason } else { "" }
    }

    /// The number of events sent so far.
    pub fn sequence(&self) -> u64 {
        self.decoder.builder.envelope.sequence
    }

    /// Goes on from the events of an earlier attempt.
    pub fn set_sequence(&mut self, sequence: u64) {
        self.decoder.builder.envelope.sequence = sequence;
    }

    /// Returns the events that are due; none until the first output, and no terminal one.
    pub fn feed(&mut self, data: &[u8], last: bool) -> Vec<u8> {
        if !self.ended() {
            self.read(data);
        }
        if last && !self.ended() {
            self.finish();
        }
        if self.ended() {
            self.stop_reading();
        }
        self.decoder.builder.envelope.take()
    }

    fn stop_reading(&mut self) {
        self.decoder.reader = Box::new(Finished);
        (self.splitter, self.whole) = Default::default();
    }

    fn read(&mut self, mut data: &[u8]) {
        if self.received == 0 {
            // Keep-alive padding, or a byte order mark.
            while let [b' ' | b'\t' | b'\r' | b'\n' | 0xef | 0xbb | 0xbf, rest @ ..] = data {
                data = rest;
            }
            self.whole = data.starts_with(b"{").then(Vec::new);
        }
        self.received += data.len();
        if let Some(whole) = &mut self.whole {
            whole.extend_from_slice(data);
        } else if !data.is_empty() {
            self.split(data, Payload::Event);
        }
        if !self.ended() && (self.pending() > MAX_EVENT || self.received > MAX_REPLY) {
            self.decoder.builder.abort_with_message("The upstream's reply is too large.");
        }
    }

    fn pending(&self) -> usize {
        self.splitter.held() + self.whole.as_ref().map_or(0, Vec::len)
    }

    fn split(&mut self, data: &[u8], kind: Payload) {
        let _ = self
            .splitter
            .feed(data, |payload, is_error| self.decoder.payload(payload, is_error, kind));
    }

    fn finish(&mut self) {
        match &self.whole {
            Some(body) => drop(self.decoder.payload(body, false, Payload::Whole)),
            None => self.split(b"\n\n", Payload::Tail),
        }
        if !self.ended() {
            self.decoder.close(self.whole.is_some());
        }
    }

    /// An event that keeps a stream open, after the opening one if none was sent.
    pub fn heartbeat(&mut self) -> Vec<u8> {
        self.decoder.builder.envelope.heartbeat();
        self.decoder.builder.envelope.take()
    }

    /// Fails the response, with this error for the client.
    pub fn fail(&mut self, kind: String, code: String, message: String) {
        self.decoder.builder.mark_failed();
        self.decoder.builder.envelope.failure = Some(ErrorObject { kind, code, message });
    }

    /// The terminal events of a stream, or the body of an unstreamed reply.
    pub fn end(&mut self) -> Vec<u8> {
        self.decoder.builder.envelope.end()
    }

    /// Frees the output and the long texts. The response can then only fail, without them.
    pub fn discard(&mut self) {
        self.stop_reading();
        self.decoder.builder.discard();
    }

    /// From this size of reply, long texts have placeholders in all that is returned.
    pub fn use_placeholders(&mut self, threshold: usize) {
        self.decoder.builder.envelope.long_texts.threshold = threshold;
    }

    /// What the placeholders stand for.
    pub fn long_texts(&self) -> &LongTexts {
        &self.decoder.builder.envelope.long_texts
    }

    /// The response object.
    pub fn response(&mut self) -> Vec<u8> {
        self.decoder.builder.envelope.body()
    }

    /// The items of the upstream's own tools, joined by commas, with their long texts left empty.
    pub fn hosted_items(&self) -> Vec<u8> {
        let envelope = &self.decoder.builder.envelope;
        let indexes = envelope.native.iter().flat_map(|native| native.hosted());
        let items = Vec::from_iter(indexes.map(|index| &*envelope.output[index])).join(&b',');
        Vec::from_iter(items.split(|byte| *byte == 0).step_by(2)).concat()
    }

    /// What it holds.
    #[inline]
    pub fn size(&self) -> ReplySize {
        let envelope = &self.decoder.builder.envelope;
        let (output, native) = (envelope.output_bytes, envelope.native.as_ref());
        let repeats = native.map_or(0, |_| NATIVE_REPEATS * output);
        ReplySize {
            output,
            other: envelope.other_bytes.saturating_sub(repeats),
            pending: self.pending(),
            items: envelope.output.len().max(envelope.upstream_items),
            echo: envelope.request_bytes,
        }
    }

    /// The output items so far, joined by commas.
    pub fn output(&self) -> Vec<u8> {
        self.decoder.builder.envelope.output.join(&b',')
    }

    /// What there is to bill so far.
    pub fn outcome(&self) -> Outcome {
        let envelope = &self.decoder.builder.envelope;
        Outcome {
            status: envelope.status.name(),
            usage: envelope.meter.usage,
            output_bytes: envelope.output_bytes,
            report: envelope.meter.report(),
        }
    }
}
