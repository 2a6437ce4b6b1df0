//! One output item of a native upstream, put together from everything that is said of it.

use std::borrow::Cow;
use std::collections::HashMap;

use aws_lc_rs::digest::{SHA256, digest};

use crate::builder::Builder;
use crate::envelope::{Envelope, Status};
use crate::json::is_truncated;
use crate::native_history::as_text;
use crate::native_part::{DeltaKind, NativePart, text_in};
use crate::shapes::{SHAPES, coerce};
use crate::tape::Value;
use crate::text::{Compact, Members, PIECE, Quoted, Text, put_list};

const BUILT_IN_CALLS: [&str; 5] =
    ["apply_patch_call", "computer_call", "local_shell_call", "shell_call", "tool_search_call"];
const REBUILT: [&str; 7] =
    ["status", "role", "content", "summary", "encrypted_content", "arguments", "input"];

/// How the upstream refers to an item. Either half may be missing, changed or repeated.
#[derive(Clone, PartialEq)]
pub struct ItemAddress<'a> {
    pub id: Cow<'a, str>,
    pub index: Option<u64>,
}

fn call_kind(kind: &str) -> Option<DeltaKind> {
    [DeltaKind::Arguments, DeltaKind::Input].into_iter().find(|call| call.spelling().item == kind)
}

/// An item's type, told from its members if it names none.
pub fn type_of(item: Value<'_>) -> Cow<'_, str> {
    let named = item.get("type").string();
    let marks = [("arguments", "function_call"), ("summary", "reasoning"), ("content", "message")];
    let marked = marks.into_iter().find(|(name, _)| named.is_empty() && item.get(name).exists());
    marked.map_or(named, |(_, kind)| kind.into())
}

fn parts_in<'a>(item: Value<'a>, name: &str) -> impl Iterator<Item = Value<'a>> + use<'a> {
    let value = item.get(name);
    value.items().chain((!value.is_array() && value.is_filled()).then_some(value))
}

fn joined<'a>(texts: impl Iterator<Item = Cow<'a, str>>) -> Cow<'a, str> {
    texts.reduce(|all, next| all + next).unwrap_or_default()
}

/// The text itself, or its digest if it is long.
pub fn identity(text: Cow<str>) -> String {
    if text.len() <= PIECE {
        text.into()
    } else {
        format!("{:?}", digest(&SHA256, text.as_bytes()))
    }
}

/// The `identity` of all the text of an item, by which it is known again under another id.
pub fn item_text(item: Value, kind: &str) -> String {
    identity(match call_kind(kind) {
        Some(call) => as_text(item.get(call.spelling().member)),
        None if matches!(kind, "message" | "reasoning") => {
            joined(parts_in(item, "summary").chain(parts_in(item, "content")).map(text_in))
        }
        None => {
            let mut text = Vec::new();
            for (name, value) in item.members().filter(|(name, _)| *name != "id") {
                put!(&mut text, name, ":", Compact(value));
            }
            String::from_utf8(text).expect("the source was UTF-8").into()
        }
    })
}

/// Messages, reasoning and calls are rebuilt. Other items keep the upstream's members.
pub struct NativeItem {
    pub kind: String,
    pub address: ItemAddress<'static>,
    pub given_call_id: String,
    pub name: String,
    pub namespace: String,
    /// Its `item_text`, when the upstream last gave it whole.
    pub whole_text: String,
    /// By the upstream; otherwise a delta implied it.
    pub added: bool,
    /// The upstream has called it done.
    pub ended: bool,
    /// The upstream gave a call two sets of arguments.
    pub conflicts: bool,
    /// Ours, once it is announced.
    pub index: Option<usize>,
    pub id: String,
    pub call_id: String,
    pub is_call: bool,
    pub is_rebuilt: bool,
    pub parts: Vec<NativePart>,
    members: Members<'static>,
    status: String,
    signature: String,
    signed_id: String,
    unknown_parts: Vec<Vec<u8>>,
    numbered: HashMap<(DeltaKind, Option<u64>), usize>,
    /// Where the parts of each kind are in `parts`.
    by_kind: [Vec<usize>; 4],
    /// The part that an event last meant, which may have got text since.
    current: usize,
    had_text: bool,
}

impl NativeItem {
    pub fn new(kind: &str, address: &ItemAddress) -> Self {
        let call = call_kind(kind);
        let (
            given_call_id,
            name,
            namespace,
            whole_text,
            added,
            ended,
            conflicts,
            index,
            id,
            call_id,
        ) = Default::default();
        let (members, status, signature, signed_id, unknown_parts, numbered, by_kind) =
            Default::default();
        Self {
            kind: kind.into(),
            address: ItemAddress { id: address.id.to_string().into(), index: address.index },
            is_call: call.is_some() || BUILT_IN_CALLS.contains(&kind),
            is_rebuilt: call.is_some() || matches!(kind, "message" | "reasoning"),
            parts: Vec::from_iter(call.map(|call| NativePart::new(call, 0, None))),
            given_call_id,
            name,
            namespace,
            whole_text,
            added,
            ended,
            conflicts,
            index,
            id,
            call_id,
            members,
            status,
            signature,
            signed_id,
            unknown_parts,
            numbered,
            by_kind,
            current: 0,
            had_text: false,
        }
    }

    /// The text of all its parts.
    pub fn text(&self) -> Cow<'_, str> {
        joined(self.parts.iter().map(|part| Cow::Borrowed(&*part.text)))
    }

    /// Whether none of its parts has text.
    pub fn is_empty(&self) -> bool {
        !self.had_text && self.parts.get(self.current).is_none_or(|part| part.text.is_empty())
    }

    fn turn_to(&mut self, at: usize) -> &mut NativePart {
        (self.had_text, self.current) = (!self.is_empty(), at);
        &mut self.parts[at]
    }

    fn summaries(&self) -> usize {
        self.by_kind[DeltaKind::Summary as usize].len()
    }

    /// Whether the upstream marked it unfinished, or its arguments stop short.
    pub fn is_truncated(&self) -> bool {
        matches!(&*self.status, "incomplete" | "failed" | "cancelled")
            || self.kind == "function_call" && is_truncated(&self.parts[0].text)
    }

    /// The part that an event means. `opens` is for the event that starts one.
    pub fn part(
        &mut self,
        kind: DeltaKind,
        given: Option<u64>,
        opens: bool,
        envelope: &mut Envelope,
    ) -> &mut NativePart {
        if kind.is_call() {
            return &mut self.parts[0];
        }
        let is_last =
            self.parts.last().is_some_and(|last| last.kind == kind && last.given == given);
        let takes =
            |at: &usize| !self.parts[*at].ended && (self.parts[*at].text.is_empty() || !opens);
        // Nearly every delta is for the last part, which needs no lookup.
        let found = (is_last.then(|| self.parts.len() - 1))
            .or_else(|| self.numbered.get(&(kind, given)).copied())
            .or_else(|| self.numbered.get(&(kind, None)).copied().filter(takes))
            .filter(|at| !(opens && self.parts[*at].ended));
        let at = found.unwrap_or_else(|| self.new_part(kind, given));
        self.show(at, envelope);
        self.turn_to(at)
    }

    fn new_part(&mut self, kind: DeltaKind, given: Option<u64>) -> usize {
        let at = self.parts.len();
        let index =
            if kind == DeltaKind::Summary { self.summaries() } else { at - self.summaries() };
        self.by_kind[kind as usize].push(at);
        self.numbered.extend([((kind, given), at), ((kind, None), at)]);
        self.parts.push(NativePart::new(kind, index, given));
        at
    }

    fn show(&mut self, at: usize, envelope: &mut Envelope) {
        if let Some(index) = self.index.filter(|_| self.parts[at].location.is_empty()) {
            self.parts[at].announce(&self.id, index, envelope);
        }
    }

    /// Takes all but the text.
    pub fn read_members(&mut self, item: Value) {
        let update = |known: &mut String, name| {
            if !item.get(name).text().is_empty() {
                *known = item.get(name).string().into();
            }
        };
        if self.given_call_id.is_empty() {
            update(&mut self.given_call_id, "call_id");
        }
        update(&mut self.name, "name");
        update(&mut self.namespace, "namespace");
        update(&mut self.status, "status");
        if !self.is_rebuilt {
            self.members.0.clear();
            item.members().for_each(|(key, value)| self.members.set(key.to_owned(), json!(value)));
            let in_container =
                item.get("environment").get("type").string().starts_with("container");
            self.is_call &= item.get("execution").string() != "server" && !in_container;
            return;
        }
        // A signature holds only under its own id.
        if !item.get("encrypted_content").text().is_empty() || self.signed_id.is_empty() {
            self.signed_id = item.get("id").string().into();
        }
        update(&mut self.signature, "encrypted_content");
        let shape = if self.is_call { &SHAPES.call } else { &SHAPES.message };
        for (key, value) in item.members().filter(|(key, _)| !REBUILT.contains(key)) {
            let coerced = match shape.properties.get(key) {
                Some(shape) => coerce(value, shape),
                None => value.given().map(Value::one_line),
            };
            if let Some(coerced) = coerced {
                self.members.set(key.to_owned(), coerced.into_owned());
            }
        }
    }

    /// Takes the text, which is only an opening unless the item is whole.
    pub fn read_text(&mut self, item: Value, is_whole: bool, envelope: &mut Envelope) {
        let arguments = || as_text(item.get(self.parts[0].kind.spelling().member));
        match &*self.kind {
            "message" => {
                let (mut texts, mut refusals, mut unknown) = (Vec::new(), Vec::new(), Vec::new());
                for part in parts_in(item, "content") {
                    let kind = part.get("type").string();
                    if kind == "refusal" || !part.get("refusal").text().is_empty() {
                        refusals.push(part);
                    } else if kind == "output_text" || !text_in(part).is_empty() {
                        texts.push(part);
                    } else if !matches!(&*kind, "" | "text") {
                        unknown.push(json!(part));
                    }
                }
                if !unknown.is_empty() {
                    self.unknown_parts = unknown;
                }
                self.read_parts(DeltaKind::Text, &texts, is_whole, true, envelope);
                self.read_parts(DeltaKind::Refusal, &refusals, is_whole, true, envelope);
            }
            "reasoning" => {
                let [summary, content] = ["summary", "content"].map(|name| {
                    Vec::from_iter(parts_in(item, name).filter(|part| !text_in(*part).is_empty()))
                });
                // Clients disagree on the events for raw reasoning, so none are made up.
                self.read_parts(
                    DeltaKind::Summary,
                    &summary,
                    is_whole,
                    content.is_empty(),
                    envelope,
                );
                self.read_parts(DeltaKind::Reasoning, &content, is_whole, false, envelope);
            }
            _ if !self.is_rebuilt => {}
            _ if is_whole => {
                let arguments = arguments();
                self.conflicts |= !self.parts[0].restate(&arguments, envelope);
            }
            _ if self.is_empty() && arguments() != "{}" => {
                self.parts[0].opening = arguments().into()
            }
            _ => self.parts[0].opening.clear(),
        }
        if is_whole {
            self.whole_text = item_text(item, &self.kind);
        }
    }

    fn read_parts(
        &mut self,
        kind: DeltaKind,
        stated: &[Value],
        is_whole: bool,
        announces: bool,
        envelope: &mut Envelope,
    ) {
        let known = &self.by_kind[kind as usize];
        if !known.is_empty() && known.len() != stated.len() {
            let mut sent = known.iter().flat_map(|at| self.parts[*at].text.bytes());
            let mut texts = stated.iter().copied().map(text_in);
            if texts.all(|text| text.bytes().all(|byte| sent.next() == Some(byte))) {
                return; // the same text, divided in another way
            }
        }
        for (position, given) in stated.iter().enumerate() {
            let at = self.by_kind[kind as usize].get(position).copied();
            let at = at.unwrap_or_else(|| self.new_part(kind, Some(position as u64)));
            if announces && !self.parts[at].closed {
                self.show(at, envelope);
            }
            let part = self.turn_to(at);
            if is_whole {
                part.restate(&text_in(*given), envelope);
                part.describe(*given);
            } else if part.text.is_empty() {
                part.opening = text_in(*given).into();
            }
        }
    }

    /// Gives it its place in the output.
    pub fn announce(&mut self, item_id: String, envelope: &mut Envelope) {
        let index = envelope.output.len();
        (self.id, self.index) = (item_id, Some(index));
        envelope.output.push(json!(self.value(Status::InProgress)));
        envelope.emit_item("response.output_item.added", index);
        (0..self.parts.len()).for_each(|at| self.show(at, envelope));
    }

    /// Sends the events that end it.
    pub fn deliver(&mut self, status: Status, builder: &mut Builder) {
        self.parts.iter_mut().for_each(|part| part.close(&self.name, &mut builder.envelope));
        self.shorten(&mut builder.envelope);
        let mut item = self.value(if self.is_truncated() { Status::Incomplete } else { status });
        if self.kind == "reasoning" {
            let content = item.0.get("content").map_or(&b"[]"[..], |parts| parts);
            let lists = json!(r#","summary":"#, item.0["summary"], r#","content":"#, content);
            let sealed = builder.seal_reasoning(|envelope, out| {
                put!(out, r#","signature":"#, Quoted(&self.signature));
                put!(out, r#","id":"#, Quoted(&self.signed_id));
                envelope.long_texts.pieces(&lists).for_each(|piece| put!(out, piece));
            });
            item.set("encrypted_content", json!(Text::escaped(&sealed)));
        }
        let index = self.index.expect("it was announced");
        builder.envelope.output[index] = json!(item);
        builder.envelope.emit_item("response.output_item.done", index);
    }

    /// Leaves it in the output as incomplete, with no event.
    pub fn cut(&mut self, envelope: &mut Envelope) {
        self.shorten(envelope);
        envelope.output[self.index.unwrap_or(0)] = json!(self.value(Status::Incomplete));
    }

    fn shorten(&mut self, envelope: &mut Envelope) {
        self.parts.iter_mut().for_each(|part| part.shorten(envelope));
        for value in self.members.0.values_mut() {
            if value.starts_with(b"\"") && envelope.is_long(value.len()) {
                let inside = value.to_mut();
                inside.pop();
                inside.remove(0);
                envelope.shorten(inside);
                *inside = json!(Text::escaped(inside));
            }
        }
    }

    fn list(&self, of_summaries: bool, more: &[Vec<u8>]) -> Vec<u8> {
        let parts =
            self.parts.iter().filter(|part| (part.kind == DeltaKind::Summary) == of_summaries);
        let (parts, mut out) =
            (parts.map(NativePart::value).chain(more.iter().cloned()), Vec::new());
        put_list(&mut out, "[", parts, "]", |out, part| put!(out, part));
        out
    }

    /// The item as it stands, without a seal.
    pub fn value(&self, status: Status) -> Members<'_> {
        let kept = self.members.0.iter().map(|(key, value)| ((&**key).into(), (&**value).into()));
        let (mut item, quoted) = (Members(kept.collect()), |text: &str| json!(Quoted(text)));
        item.set("type", quoted(&self.kind));
        item.set("id", quoted(&self.id));
        if !self.call_id.is_empty() {
            item.set("call_id", quoted(&self.call_id));
        }
        if self.kind == "reasoning" {
            item.set("summary", self.list(true, &[]));
            if self.parts.len() > self.summaries() {
                item.set("content", self.list(false, &[]));
            }
        }
        if self.is_call || self.kind == "message" || self.is_rebuilt && !self.status.is_empty() {
            let lacks_status = self.kind == "apply_patch_call" && status == Status::Incomplete;
            item.set("status", quoted(if lacks_status { "in_progress" } else { status.name() }));
        }
        if self.kind == "message" {
            let unknown = if status == Status::InProgress { &[] } else { &self.unknown_parts[..] };
            item.set("role", br#""assistant""#);
            item.set("content", self.list(false, unknown));
        } else if let Some(call) = call_kind(&self.kind) {
            item.set("name", quoted(&self.name));
            let mut arguments = Vec::new();
            match status {
                Status::InProgress => put!(&mut arguments, Text::default()),
                _ => self.parts[0].put_text(&mut arguments),
            }
            item.set(call.spelling().member, arguments);
            if !self.namespace.is_empty() {
                item.set("namespace", quoted(&self.namespace));
            }
        }
        item
    }
}
