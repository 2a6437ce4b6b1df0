//! The message or reasoning item that is being written.

use crate::envelope::{Envelope, Status};
use crate::text::{Members, Text, put_list};

/// What a text item holds.
#[derive(Clone, Copy, PartialEq)]
pub enum TextKind {
    Text,
    Refusal,
    Reasoning,
}

/// What the upstream needs back; sealed with the text.
#[derive(Default)]
pub struct ReasoningState {
    pub kind: Option<&'static str>,
    pub signature: Text<'static>,
    pub details: Vec<Members<'static>>,
    pub extras: Members<'static>,
}

/// An item with one part, whose text arrives in deltas.
pub struct TextItem {
    pub kind: TextKind,
    pub index: usize,
    pub state: ReasoningState,
    item_id: String,
    /// The members that locate each of its events.
    location: Vec<u8>,
    has_part: bool,
    text: Text<'static>,
    /// Joined by commas.
    annotations: Vec<u8>,
    annotation_count: usize,
    /// Joined by commas.
    logprobs: Vec<u8>,
}

impl TextItem {
    pub fn new(kind: TextKind, index: usize, item_id: String) -> Self {
        let position = if kind == TextKind::Reasoning {
            r#","summary_index":0"#
        } else {
            r#","content_index":0"#
        };
        let location = json!(r#","item_id":""#, item_id, r#"","output_index":"#, index, position);
        let (state, has_part, text, annotations, annotation_count, logprobs) = Default::default();
        Self {
            kind,
            index,
            state,
            item_id,
            location,
            has_part,
            text,
            annotations,
            annotation_count,
            logprobs,
        }
    }

    fn put_part(&self, out: &mut Vec<u8>) {
        match self.kind {
            TextKind::Reasoning => put!(out, r#"{"type":"summary_text","text":"#, self.text, "}"),
            TextKind::Refusal => put!(out, r#"{"type":"refusal","refusal":"#, self.text, "}"),
            TextKind::Text => {
                put!(out, r#"{"type":"output_text","text":"#, self.text);
                put!(
                    out,
                    r#","annotations":["#,
                    self.annotations,
                    r#"],"logprobs":["#,
                    self.logprobs,
                    "]}"
                );
            }
        }
    }

    fn emit_part(&self, envelope: &mut Envelope, [for_reasoning, for_message]: [&str; 2]) {
        envelope.emit(
            if self.kind == TextKind::Reasoning { for_reasoning } else { for_message },
            |out| {
                put!(out, self.location, r#","part":"#);
                self.put_part(out);
            },
        );
    }

    fn emit_text(
        &self,
        envelope: &mut Envelope,
        kind: &str,
        key: &str,
        text: &Text,
        tokens: &[u8],
    ) {
        envelope.emit(kind, |out| {
            put!(out, self.location, key, text);
            if self.kind == TextKind::Text {
                put!(out, r#","logprobs":["#, tokens, "]");
            }
        });
    }

    /// Announces the part, once.
    pub fn open_part(&mut self, envelope: &mut Envelope) {
        if !std::mem::replace(&mut self.has_part, true) {
            self.emit_part(
                envelope,
                ["response.reasoning_summary_part.added", "response.content_part.added"],
            );
        }
    }

    /// Appends text, and sends its delta. `tokens` are its log probabilities, joined by commas.
    pub fn extend(&mut self, text: &Text, tokens: &[u8], envelope: &mut Envelope) {
        self.open_part(envelope);
        self.text.push(text);
        if !tokens.is_empty() {
            let comma = if self.logprobs.is_empty() { "" } else { "," };
            put!(&mut self.logprobs, comma, tokens);
        }
        let kind = match self.kind {
            TextKind::Text => "response.output_text.delta",
            TextKind::Refusal => "response.refusal.delta",
            TextKind::Reasoning => "response.reasoning_summary_text.delta",
        };
        if envelope.groups_deltas {
            return envelope.emit_grouped(kind, self.index, text);
        }
        self.emit_text(envelope, kind, r#","delta":"#, text, tokens);
    }

    /// Adds an annotation, and sends its event.
    pub fn annotate(&mut self, note: Vec<u8>, envelope: &mut Envelope) {
        envelope.emit("response.output_text.annotation.added", |out| {
            put!(
                out,
                self.location,
                r#","annotation_index":"#,
                self.annotation_count,
                r#","annotation":"#,
                note
            );
        });
        let comma = if self.annotations.is_empty() { "" } else { "," };
        put!(&mut self.annotations, comma, note);
        self.annotation_count += 1;
    }

    /// For an item that grows no more, and has been sealed if it is to be.
    pub fn shorten(&mut self, envelope: &mut Envelope) {
        envelope.shorten(self.text.to_mut());
        envelope.shorten(&mut self.annotations);
        envelope.shorten(&mut self.logprobs);
    }

    /// Sends the events that end the part.
    pub fn close_part(&self, envelope: &mut Envelope) {
        if !self.has_part {
            return;
        }
        let (kind, key) = match self.kind {
            TextKind::Text => ("response.output_text.done", r#","text":"#),
            TextKind::Refusal => ("response.refusal.done", r#","refusal":"#),
            TextKind::Reasoning => ("response.reasoning_summary_text.done", r#","text":"#),
        };
        self.emit_text(envelope, kind, key, &self.text, &self.logprobs);
        self.emit_part(
            envelope,
            ["response.reasoning_summary_part.done", "response.content_part.done"],
        );
    }

    /// Writes what a reasoning item's seal holds, each member with a comma before it.
    pub fn put_sealed_members(&mut self, out: &mut Vec<u8>) {
        let state = std::mem::take(&mut self.state);
        put!(out, r#","text":"#, self.text);
        if let Some(kind) = state.kind {
            put!(out, r#","kind":""#, kind, "\"");
        }
        if !state.signature.is_empty() {
            put!(out, r#","signature":"#, state.signature);
        }
        if !state.details.is_empty() {
            put_list(out, r#","details":["#, &state.details, "]", |out, detail| put!(out, detail));
        }
        if !state.extras.0.is_empty() {
            put!(out, r#","extras":"#, state.extras);
        }
    }

    /// The output item as it stands.
    pub fn item(&self, status: Status, phase: &str, sealed: Option<&[u8]>) -> Vec<u8> {
        let mut out = Vec::with_capacity(self.text.bytes().len() + 256);
        if self.kind == TextKind::Reasoning {
            put!(&mut out, r#"{"type":"reasoning","id":""#, self.item_id, r#"","summary":["#);
        } else {
            put!(
                &mut out,
                r#"{"type":"message","id":""#,
                self.item_id,
                r#"","status":""#,
                status.name()
            );
            put!(&mut out, r#"","role":"assistant","#);
            if !phase.is_empty() {
                put!(&mut out, r#""phase":""#, phase, "\",");
            }
            put!(&mut out, r#""content":["#);
        }
        if self.has_part {
            self.put_part(&mut out);
        }
        match sealed {
            Some(sealed) => put!(&mut out, r#"],"encrypted_content":""#, sealed, "\"}"),
            None => put!(&mut out, "]}"),
        }
        out
    }
}
