//! Drives a reader over an upstream body, which is either one JSON object or a stream of them.

use std::ops::ControlFlow;

use crate::builder::Builder;
use crate::envelope::{Failure, Status};
use crate::fields::Notes;
use crate::json::replace_lone_surrogates;
use crate::sse::{Splitter, is_ping};
use crate::tape::{Tape, Value};
use crate::usage::Usage;

const MAX_EVENT: usize = 64 << 20;
const MAX_REPLY: usize = 512 << 20;

pub trait Reader: Send + Sync {
    fn event(&mut self, event: Value, builder: &mut Builder);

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

pub struct Reply {
    decoder: Decoder,
    splitter: Splitter,
    whole: Option<Vec<u8>>,
    received: usize,
    pub notes: Notes,
}

struct Decoder {
    reader: Box<dyn Reader>,
    builder: Builder,
    tape: Tape,
    half_pair: Vec<u8>,
}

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
        if data == b"[DONE]" {
            self.close(true);
        } else if !is_error && kind != Payload::Whole && is_padding(data) {
            return ControlFlow::Continue(());
        } else if self.tape.index(data).is_ok() {
            self.dispatch(data, true, is_error, kind);
        } else {
            let repaired = replace_lone_surrogates(data, &mut self.half_pair);
            let text = String::from_utf8_lossy(&repaired);
            let is_json = self.tape.index(text.as_bytes()).is_ok();
            self.dispatch(text.as_bytes(), is_json, is_error, kind);
        }
        if self.ended() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }

    fn dispatch(&mut self, data: &[u8], is_json: bool, is_error: bool, kind: Payload) {
        let event = if is_json { self.tape.root(data) } else { Value::absent() };
        let (error, name) = (event.get("error"), event.get("type").name());
        if !event.is_object() {
            if is_error {
                self.builder.break_off(&String::from_utf8_lossy(data));
            } else if kind != Payload::Tail {
                self.builder.break_off("The upstream sent something that is not a JSON object.");
            }
        } else if is_error
            || error.filled().is_some()
            || !error.text().is_empty()
            || *name == *b"error"
        {
            self.builder.abort(data.to_vec());
        } else if kind == Payload::Whole {
            self.reader.whole(event, &mut self.builder);
        } else if !is_ping(&name) {
            self.reader.event(event, &mut self.builder);
        }
    }

    fn close(&mut self, is_terminated: bool) {
        self.reader.finish(&mut self.builder, is_terminated);
        if !self.ended() {
            self.builder.break_off("The upstream's reply ended before it was complete.");
        }
    }
}

impl Reply {
    pub(crate) fn new(reader: Box<dyn Reader>, builder: Builder, notes: Notes) -> Self {
        let decoder = Decoder { reader, builder, tape: Tape::default(), half_pair: Vec::new() };
        Self { decoder, splitter: Splitter::default(), whole: None, received: 0, notes }
    }

    pub fn ended(&self) -> bool {
        self.decoder.ended()
    }

    pub fn error(&self) -> Option<&[u8]> {
        self.decoder.builder.envelope.cause.as_deref()
    }

    pub fn sequence(&self) -> u64 {
        self.decoder.builder.envelope.sequence
    }

    pub fn set_sequence(&mut self, sequence: u64) {
        self.decoder.builder.envelope.sequence = sequence;
    }

    pub fn feed(&mut self, data: &[u8], last: bool) -> Vec<u8> {
        if !self.ended() {
            self.read(data);
        }
        if last && !self.ended() {
            self.finish();
        }
        self.decoder.builder.envelope.take()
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
        let held = self.splitter.held() + self.whole.as_ref().map_or(0, Vec::len);
        if !self.ended() && (held > MAX_EVENT || self.received > MAX_REPLY) {
            self.decoder.builder.break_off("The upstream's reply is too large.");
        }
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

    pub fn heartbeat(&mut self) -> Vec<u8> {
        self.decoder.builder.envelope.heartbeat();
        self.decoder.builder.envelope.take()
    }

    pub fn fail(&mut self, kind: String, code: String, message: String) {
        self.decoder.builder.mark_failed();
        self.decoder.builder.envelope.failure = Some(Failure { kind, code, message });
    }

    pub fn end(&mut self) -> Vec<u8> {
        self.decoder.builder.envelope.end()
    }

    pub fn snapshot(&mut self) -> (Vec<u8>, Vec<u8>) {
        self.decoder.builder.envelope.snapshot()
    }

    pub fn output(&self) -> Vec<u8> {
        self.decoder.builder.envelope.output.join(&b',')
    }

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
