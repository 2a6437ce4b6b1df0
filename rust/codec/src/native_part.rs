//! One text that a native upstream streams: a part of an item, or a call's arguments.

use std::borrow::Cow;

use crate::arguments::{Arguments, fingerprint, is_far_shorter, remainder};
use crate::envelope::Envelope;
use crate::json::is_blank;
use crate::shapes::{SHAPES, coerce};
use crate::tape::{Document, Value};
use crate::text::{Quoted, Text, put_list};

/// A kind of text.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum DeltaKind {
    Text,
    Refusal,
    Reasoning,
    Summary,
    Arguments,
    Input,
}

/// How the API spells one kind of text.
pub struct Spelling {
    /// The type of the item that holds it.
    pub item: &'static str,
    delta: &'static str,
    done: &'static str,
    /// The member that holds the whole text.
    pub member: &'static str,
    /// The type of its part; a call has none.
    part: &'static str,
}

macro_rules! spelling {
    ($item:literal, $stem:literal, $member:literal, $part:literal) => {
        &Spelling {
            item: $item,
            delta: concat!("response.", $stem, ".delta"),
            done: concat!("response.", $stem, ".done"),
            member: $member,
            part: $part,
        }
    };
}

impl DeltaKind {
    /// Its names in the API.
    pub fn spelling(self) -> &'static Spelling {
        match self {
            Self::Text => spelling!("message", "output_text", "text", "output_text"),
            Self::Refusal => spelling!("message", "refusal", "refusal", "refusal"),
            Self::Reasoning => spelling!("reasoning", "reasoning_text", "text", "reasoning_text"),
            Self::Summary => {
                spelling!("reasoning", "reasoning_summary_text", "text", "summary_text")
            }
            Self::Arguments => {
                spelling!("function_call", "function_call_arguments", "arguments", "")
            }
            Self::Input => spelling!("custom_tool_call", "custom_tool_call_input", "input", ""),
        }
    }

    /// Whether it is a call's arguments or input, which have no part.
    pub fn is_call(self) -> bool {
        matches!(self, Self::Arguments | Self::Input)
    }

    /// The member of an event that numbers its part.
    pub fn index_member(self) -> &'static str {
        if self == Self::Summary { "summary_index" } else { "content_index" }
    }
}

/// The text of a part, which may be a bare string.
pub fn text_in(part: Value<'_>) -> Cow<'_, str> {
    let places = [part, part.get("text"), part.get("refusal")];
    places.into_iter().find(|location| !location.text().is_empty()).map_or("".into(), Value::string)
}

/// The entries of a list of log probabilities, joined by commas.
fn logprobs_in(source: Value) -> Vec<u8> {
    let given = source.get("logprobs");
    let coerced = given.items().next().and_then(|_| coerce(given, &SHAPES.logprobs));
    coerced.map_or(Vec::new(), |list| list[1..list.len() - 1].to_vec())
}

/// Keeps the text that the client has seen, so that no later event contradicts it.
pub struct NativePart {
    pub kind: DeltaKind,
    pub text: String,
    /// The upstream's number for it.
    pub given: Option<u64>,
    /// The members that locate its events, once it is announced.
    pub location: Vec<u8>,
    /// Text that came before any delta, which deltas may repeat.
    pub opening: String,
    /// The upstream has given the whole text.
    pub ended: bool,
    /// So have we.
    pub closed: bool,
    index: usize,
    output_index: usize,
    /// Until they are whole.
    arguments: Option<Arguments>,
    annotations: Vec<Vec<u8>>,
    logprobs: Vec<u8>,
    /// What stands for a long text that has ended.
    placeholder: Option<Text<'static>>,
}

impl NativePart {
    pub fn new(kind: DeltaKind, index: usize, given: Option<u64>) -> Self {
        Self {
            kind,
            text: String::new(),
            given,
            location: Vec::new(),
            opening: String::new(),
            ended: false,
            closed: false,
            index,
            output_index: 0,
            arguments: (kind == DeltaKind::Arguments).then(Arguments::default),
            annotations: Vec::new(),
            logprobs: Vec::new(),
            placeholder: None,
        }
    }

    /// Starts its events, with any text that has been waiting.
    pub fn announce(&mut self, item_id: &str, output_index: usize, envelope: &mut Envelope) {
        (self.output_index, self.placeholder) = (output_index, None);
        self.location =
            json!(r#","item_id":"#, Quoted(item_id), r#","output_index":"#, output_index);
        let waiting = std::mem::take(&mut self.text);
        if !self.kind.is_call() {
            put!(&mut self.location, ",\"", self.kind.index_member(), "\":", self.index);
            self.emit_part("added", envelope);
        }
        self.append(&waiting, Value::absent(), envelope);
    }

    /// Takes a delta from the upstream.
    pub fn extend(&mut self, delta: &str, event: Value, envelope: &mut Envelope) {
        if self.closed || delta.is_empty() {
            return;
        }
        let opening = std::mem::take(&mut self.opening);
        if !(delta.starts_with(&opening) || opening.starts_with(delta)) {
            self.feed(&opening, Value::absent(), envelope);
        }
        self.feed(delta, event, envelope);
    }

    fn feed(&mut self, delta: &str, event: Value, envelope: &mut Envelope) {
        if let Some(mut arguments) = self.arguments.take() {
            let known = arguments.text.len();
            arguments.feed(delta);
            self.append(&arguments.text[known..], event, envelope);
            self.arguments = Some(arguments);
        } else if self.kind != DeltaKind::Arguments {
            self.append(delta, event, envelope);
        }
    }

    fn append(&mut self, text: &str, event: Value, envelope: &mut Envelope) {
        self.text.push_str(text);
        if text.is_empty() || self.location.is_empty() {
            return;
        }
        envelope.output_bytes += text.len();
        if envelope.groups_deltas {
            let kind = self.kind.spelling().delta;
            return envelope.emit_grouped_plain(kind, self.output_index, text);
        }
        let logprobs = (self.kind == DeltaKind::Text).then(|| logprobs_in(event));
        if let Some(more) = logprobs.as_ref().filter(|more| !more.is_empty()) {
            let comma = if self.logprobs.is_empty() { "" } else { "," };
            put!(&mut self.logprobs, comma, more);
        }
        envelope.emit(self.kind.spelling().delta, |out| {
            put!(out, self.location, r#","delta":"#, Quoted(text));
            if let Some(logprobs) = logprobs {
                put!(out, r#","logprobs":["#, logprobs, "]");
            }
            let padding = event.get("obfuscation").text();
            if !padding.is_empty() {
                put!(out, r#","obfuscation":"#, padding);
            }
        });
    }

    /// Takes the upstream's word for the whole text. False if the deltas said otherwise.
    pub fn restate(&mut self, whole: &str, envelope: &mut Envelope) -> bool {
        let is_json = self.kind == DeltaKind::Arguments;
        let whole: Cow<str> =
            if is_json && whole != self.text { stated_once(whole).into() } else { whole.into() };
        if self.closed || self.text.starts_with(&*whole) && (whole.is_empty() || whole != self.text)
        {
            return true;
        }
        (self.opening, self.arguments) = (String::new(), None);
        if let Some(rest) = whole.strip_prefix(&self.text) {
            self.append(rest, Value::absent(), envelope);
        } else if is_json
            && !is_far_shorter(&whole, &self.text)
            && let Some(rest) = remainder(&self.text, &whole)
        {
            self.append(&rest, Value::absent(), envelope);
        } else if !(is_json && is_respelled(&self.text, &whole)) {
            if !self.location.is_empty() && envelope.stream {
                return false;
            }
            self.text = whole.into();
        }
        true
    }

    /// Takes the annotations and log probabilities of a whole part.
    pub fn describe(&mut self, part: Value) {
        if self.kind != DeltaKind::Text {
            return;
        }
        let annotations = part
            .get("annotations")
            .items()
            .filter_map(|coerced| coerce(coerced, &SHAPES.annotation));
        let (annotations, logprobs) =
            (Vec::from_iter(annotations.map(Cow::into_owned)), logprobs_in(part));
        if !annotations.is_empty() {
            self.annotations = annotations;
        }
        if !logprobs.is_empty() {
            self.logprobs = logprobs;
        }
    }

    /// Passes on an annotation, if it is well formed.
    pub fn annotate(&mut self, annotation: Value, envelope: &mut Envelope) {
        if !self.location.is_empty()
            && let Some(coerced) = coerce(annotation, &SHAPES.annotation)
        {
            envelope.emit("response.output_text.annotation.added", |out| {
                put!(out, self.location, r#","annotation_index":"#, self.annotations.len());
                put!(out, r#","annotation":"#, coerced);
            });
            self.annotations.push(coerced.into());
        }
    }

    /// No more deltas will come.
    pub fn flush(&mut self, envelope: &mut Envelope) {
        if let Some(mut arguments) = self.arguments.take() {
            let known = arguments.text.len();
            arguments.finish();
            self.append(&arguments.text[known..], Value::absent(), envelope);
        }
        if self.text.is_empty() {
            self.restate(&self.opening.clone(), envelope);
        }
    }

    /// Sends its last events. `name` is a call's.
    pub fn close(&mut self, name: &str, envelope: &mut Envelope) {
        self.flush(envelope);
        if self.kind == DeltaKind::Arguments && is_blank(&self.text) {
            self.append("{}", Value::absent(), envelope);
        }
        self.shorten(envelope);
        if std::mem::replace(&mut self.closed, true) || self.location.is_empty() {
            return;
        }
        let spelling = self.kind.spelling();
        envelope.emit(spelling.done, |out| {
            put!(out, self.location);
            if self.kind == DeltaKind::Arguments {
                put!(out, r#","name":"#, Quoted(name));
            }
            put!(out, ",\"", spelling.member, "\":");
            self.put_text(out);
            if self.kind == DeltaKind::Text {
                put!(out, r#","logprobs":["#, self.logprobs, "]");
            }
        });
        if !self.kind.is_call() {
            self.emit_part("done", envelope);
        }
    }

    /// For a part that grows no more.
    pub fn shorten(&mut self, envelope: &mut Envelope) {
        if self.placeholder.is_none() && envelope.is_long(self.text.len()) {
            self.placeholder = Some(envelope.shortened(&self.text));
        }
        envelope.shorten(&mut self.logprobs);
    }

    /// Writes its text as a JSON string.
    pub fn put_text(&self, out: &mut Vec<u8>) {
        match &self.placeholder {
            Some(placeholder) => put!(out, placeholder),
            None => put!(out, Quoted(&self.text)),
        }
    }

    fn emit_part(&self, step: &str, envelope: &mut Envelope) {
        let stem =
            if self.kind == DeltaKind::Summary { "reasoning_summary_part" } else { "content_part" };
        envelope.emit(&["response", stem, step].join("."), |out| {
            put!(out, self.location, r#","part":"#, self.value());
        });
    }

    /// The part as it stands in its item.
    pub fn value(&self) -> Vec<u8> {
        let Spelling { part, member, .. } = self.kind.spelling();
        let mut out = json!(r#"{"type":""#, part, "\",\"", member, "\":");
        self.put_text(&mut out);
        if self.kind == DeltaKind::Text {
            let annotations = &self.annotations;
            put_list(&mut out, r#","annotations":["#, annotations, "]", |out, coerced| {
                put!(out, coerced)
            });
            put!(&mut out, r#","logprobs":["#, self.logprobs, "]");
        }
        out.push(b'}');
        out
    }
}

/// Whether restated arguments only reorder or garble an object that was sent whole.
fn is_respelled(sent: &str, whole: &str) -> bool {
    let is_broken = Document::object(whole).is_none();
    if is_far_shorter(whole, sent) {
        return is_broken;
    }
    let is_garbled = is_broken && Document::object(sent).is_some();
    is_garbled || fingerprint(sent) == fingerprint(whole)
}

/// Whole arguments without the placeholders and repeats that an upstream has added up.
fn stated_once(arguments: &str) -> String {
    let mut joined = Arguments::default();
    joined.feed(arguments);
    joined.finish();
    joined.text
}
