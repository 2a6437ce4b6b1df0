//! One output item of a native upstream, put together from everything that is said of it.

use std::borrow::Cow;
use std::collections::HashMap;

use crate::builder::Builder;
use crate::envelope::{Envelope, Status};
use crate::json::is_truncated;
use crate::native_history::as_text;
use crate::native_part::{DeltaKind, NativePart, text_in};
use crate::shapes::{SHAPES, coerce};
use crate::tape::Value;
use crate::text::{Compact, Members, Quoted, put_list};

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

/// All the text of an item, by which it is known again under another id.
pub fn item_text(item: Value, kind: &str) -> String {
    match call_kind(kind) {
        Some(call) => as_text(item.get(call.spelling().member)).into(),
        None if matches!(kind, "message" | "reasoning") => {
            parts_in(item, "summary").chain(parts_in(item, "content")).map(text_in).collect()
        }
        None => {
            let members = item.members().filter(|(name, _)| *name != "id");
            members.map(|(name, value)| format!("{name}:{}", Compact(value).string())).collect()
        }
    }
}

/// Messages, reasoning and calls are rebuilt. Other items keep the upstream's members.
pub struct NativeItem {
    pub kind: String,
    pub address: ItemAddress<'static>,
    pub given_call_id: String,
    pub name: String,
    pub namespace: String,
    /// Its text, when the upstream last gave it whole.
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
    summaries: usize,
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
        let (members, status, signature, signed_id, unknown_parts, numbered, summaries) =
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
            summaries,
        }
    }

    /// The text of all its parts.
    pub fn text(&self) -> String {
        self.parts.iter().map(|part| &*part.text).collect()
    }

    /// Whether none of its parts has text.
    pub fn is_empty(&self) -> bool {
        self.parts.iter().all(|part| part.text.is_empty())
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
        &mut self.parts[at]
    }

    fn new_part(&mut self, kind: DeltaKind, given: Option<u64>) -> usize {
        let at = self.parts.len();
        let index = if kind == DeltaKind::Summary { self.summaries } else { at - self.summaries };
        self.summaries += usize::from(kind == DeltaKind::Summary);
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
        let whole_text = item_text(item, &self.kind);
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
            _ if is_whole => self.conflicts |= !self.parts[0].restate(&whole_text, envelope),
            _ if whole_text != "{}" && self.is_empty() => {
                self.parts[0].opening.clone_from(&whole_text)
            }
            _ => self.parts[0].opening.clear(),
        }
        if is_whole {
            self.whole_text = whole_text;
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
        let known = Vec::from_iter((0..self.parts.len()).filter(|at| self.parts[*at].kind == kind));
        if !known.is_empty() && known.len() != stated.len() {
            let sent: String = known.iter().map(|at| &*self.parts[*at].text).collect();
            if sent.starts_with(&stated.iter().copied().map(text_in).collect::<String>()) {
                return; // the same text, divided in another way
            }
        }
        for (position, given) in stated.iter().enumerate() {
            let at = known.get(position).copied();
            let at = at.unwrap_or_else(|| self.new_part(kind, Some(position as u64)));
            if announces && !self.parts[at].closed {
                self.show(at, envelope);
            }
            let part = &mut self.parts[at];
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
        let mut item = self.value(Status::InProgress);
        if let Some(call) = call_kind(&self.kind) {
            item.set(call.spelling().member, b"\"\"");
        }
        envelope.output.push(json!(item));
        envelope.emit_item("response.output_item.added", index);
        (0..self.parts.len()).for_each(|at| self.show(at, envelope));
    }

    /// Sends the events that end it.
    pub fn deliver(&mut self, status: Status, builder: &mut Builder) {
        self.parts.iter_mut().for_each(|part| part.close(&self.name, &mut builder.envelope));
        let mut item = self.value(if self.is_truncated() { Status::Incomplete } else { status });
        if self.kind == "reasoning" {
            let mut sealed = json!(r#","signature":"#, Quoted(&self.signature));
            put!(
                &mut sealed,
                r#","id":"#,
                Quoted(&self.signed_id),
                r#","summary":"#,
                item.0["summary"]
            );
            put!(
                &mut sealed,
                r#","content":"#,
                item.0.get("content").map_or(&b"[]"[..], |parts| parts)
            );
            item.set("encrypted_content", json!(Quoted(&builder.seal_reasoning(&sealed))));
        }
        let index = self.index.expect("it was announced");
        builder.envelope.output[index] = json!(item);
        builder.envelope.emit_item("response.output_item.done", index);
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
            if self.parts.len() > self.summaries {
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
            item.set(call.spelling().member, quoted(&self.parts[0].text));
            if !self.namespace.is_empty() {
                item.set("namespace", quoted(&self.namespace));
            }
        }
        item
    }
}
