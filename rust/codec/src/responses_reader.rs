//! Reads a native Responses reply, and passes on only what typed clients can take.

use crate::builder::Builder;
use crate::envelope::Status;
use crate::native_history::as_text;
use crate::native_item::{ItemAddress, type_of};
use crate::native_output::NativeOutput;
use crate::native_part::{DeltaKind, text_in};
use crate::reply::ReplyReader;
use crate::shapes::members_of;
use crate::tape::{Document, Value};
use crate::text::{Quoted, Text};
use crate::text_item::TextKind;

const GOOD_ENDINGS: [&str; 3] = ["completed", "done", "incomplete"];
const BAD_ENDINGS: [&str; 4] = ["failed", "cancelled", "canceled", "error"];
const REASONS: [&str; 4] =
    ["max_messages", "content_filter", "steered", "reasoning_deadline_exceeded"];
const FILTERS: [&str; 7] =
    ["filter", "safety", "sensitive", "refusal", "policy", "guardrail", "recitation"];
const MAX_EVENT_NAME: usize = 128;

fn stream_kind(stem: &str) -> Option<DeltaKind> {
    Some(match stem {
        "response.output_text" => DeltaKind::Text,
        "response.refusal" => DeltaKind::Refusal,
        // Open Responses has the shorter name.
        "response.reasoning_text" | "response.reasoning" => DeltaKind::Reasoning,
        "response.reasoning_summary_text" => DeltaKind::Summary,
        "response.function_call_arguments" => DeltaKind::Arguments,
        "response.custom_tool_call_input" => DeltaKind::Input,
        _ => return None,
    })
}

fn part_kind(stem: &str) -> Option<DeltaKind> {
    Some(match stem {
        "response.content_part" => DeltaKind::Text,
        "response.reasoning_part" => DeltaKind::Reasoning,
        "response.reasoning_summary_part" => DeltaKind::Summary,
        _ => return None,
    })
}

fn address(event: Value<'_>) -> ItemAddress<'_> {
    let [item, item_id, index] = event.get_all(["item", "item_id", "output_index"]);
    let id = if item.get("id").text().is_empty() { item_id } else { item.get("id") };
    ItemAddress { id: id.string(), index: index.count() }
}

/// Sorts events by what they say, and decides how the reply ended.
#[derive(Default)]
pub struct ResponsesReader {
    /// Something that may have been output was skipped.
    missed_output: bool,
}

impl ReplyReader for ResponsesReader {
    fn event(&mut self, event: Value, builder: &mut Builder) {
        let name = event.get("type");
        // Nearly every event is this one, which needs none of the sorting below.
        if name.raw() == br#""response.output_text.delta""# {
            return with_output(builder, |output, builder| {
                read_text(DeltaKind::Text, false, event, output, builder)
            });
        }
        let name = name.string();
        match name
            .strip_prefix("response.")
            .filter(|step| GOOD_ENDINGS.contains(step) || BAD_ENDINGS.contains(step))
        {
            Some(ending) => {
                self.close(event.get("response").filled().unwrap_or(event), ending, builder)
            }
            None => {
                with_output(builder, |output, builder| self.read(&name, event, output, builder))
            }
        }
    }

    fn whole(&mut self, body: Value, builder: &mut Builder) {
        if body.get("response").filled().is_some() {
            self.event(body, builder);
        } else if body.get("output").is_array() || !body.get("output_text").text().is_empty() {
            self.close(body, "completed", builder);
        }
    }

    /// Only a terminal event completes a native stream.
    fn finish(&mut self, _builder: &mut Builder, _is_terminated: bool) {}
}

/// The envelope keeps the items, so that it can show them if the reply fails.
fn with_output<T>(
    builder: &mut Builder,
    read: impl FnOnce(&mut NativeOutput, &mut Builder) -> T,
) -> T {
    let mut output = builder.envelope.native.take().unwrap_or_default();
    let result = read(&mut output, builder);
    builder.envelope.native = Some(output);
    result
}

impl ResponsesReader {
    fn read(&mut self, name: &str, event: Value, output: &mut NativeOutput, builder: &mut Builder) {
        let (stem, step) = name.rsplit_once('.').unwrap_or_default();
        let is_done = step == "done";
        if let Some(kind) = stream_kind(stem).filter(|_| is_done || step == "delta") {
            read_text(kind, is_done, event, output, builder);
        } else if let Some(kind) = part_kind(stem).filter(|_| is_done || step == "added") {
            read_part(kind, is_done, event, output, builder);
        } else if stem == "response.output_item" && (is_done || step == "added") {
            let read = if is_done { NativeOutput::end } else { NativeOutput::add };
            match event.get("item") {
                item if type_of(item).is_empty() => self.missed_output = true,
                item => read(output, item, &address(event), builder),
            }
        } else if name == "response.output_text.annotation.added" {
            let item = output.find("message", &address(event)).map(|at| &mut output.items[at]);
            if let Some(item) = item.filter(|item| !item.ended) {
                let (given, envelope) = (event.get("content_index").count(), &mut builder.envelope);
                item.part(DeltaKind::Text, given, false, envelope)
                    .annotate(event.get("annotation"), envelope);
            }
        } else if name == "response.created" {
            if output.items.is_empty() && !builder.compacts {
                builder.envelope.adopt(event.get("response"));
            }
        } else if !(is_event_name(name) && forward(name, event, output, builder)) {
            self.missed_output |= event.get("delta").exists() || event.get("choices").exists();
        }
    }

    fn close(&self, response: Value, ending: &str, builder: &mut Builder) {
        builder.envelope.meter.read_response(response);
        let (status, error) = (response.get("status").string(), response.get("error"));
        if is_error(error) {
            return builder.abort(json!(r#"{"error":"#, error, "}"));
        }
        if !GOOD_ENDINGS.contains(&ending) || !matches!(&*status, "" | "completed" | "incomplete") {
            return builder.abort_with_message("The upstream's response failed.");
        }
        let details = response.get("incomplete_details");
        let reason = if details.is_string() { details } else { details.get("reason") }.string();
        let mut is_incomplete =
            !reason.is_empty() || ending == "incomplete" || status == "incomplete";
        let (given, text) = (response.get("output"), response.get("output_text").text());
        let mut items = Vec::from_iter(given.items().filter(|item| !type_of(*item).is_empty()));
        let is_empty =
            items.is_empty() && with_output(builder, |output, _| output.items.is_empty());
        let message = (is_empty && !text.is_empty())
            .then(|| Document::object(json!(r#"{"type":"message","content":"#, text, "}")))
            .flatten();
        items.extend(message.iter().map(Document::root));
        if is_empty && items.is_empty() && (self.missed_output || given.is_filled()) {
            return builder
                .abort_with_message("The upstream's output is in a form that is not known.");
        }
        let fault = with_output(builder, |output, builder| {
            output.reconcile(&items, builder);
            output.finish_calls(builder)
        });
        if builder.compacts {
            with_output(builder, |output, builder| {
                let parts = output.items.iter().flat_map(|item| &item.parts);
                for part in parts.filter(|part| part.kind == DeltaKind::Text) {
                    builder.write(TextKind::Text, &Text::plain(&part.text));
                }
            });
            return builder.close(if is_incomplete { known_reason(&reason) } else { "" });
        }
        if let Some(fault) = fault {
            return builder.abort_with_message(fault);
        }
        builder.envelope.adopt(response);
        is_incomplete =
            with_output(builder, |output, builder| output.close(is_incomplete, builder));
        builder.envelope.incomplete_reason = known_reason(&reason).into();
        builder.envelope.finalize(if is_incomplete {
            Status::Incomplete
        } else {
            Status::Completed
        });
    }
}

/// The item that takes this event's text. Text implies an item that was never added.
fn item_for(
    kind: DeltaKind,
    event: Value,
    has_text: bool,
    output: &mut NativeOutput,
    builder: &mut Builder,
) -> Option<usize> {
    let (kind, address) = (kind.spelling().item, address(event));
    match output.find(kind, &address) {
        Some(at) => {
            let item = &output.items[at];
            (!item.ended || item.is_empty() && output.is_open(at)).then_some(at)
        }
        None => has_text.then(|| output.start(kind, &address, Value::absent(), builder)),
    }
}

fn read_text(
    kind: DeltaKind,
    is_done: bool,
    event: Value,
    output: &mut NativeOutput,
    builder: &mut Builder,
) {
    let value = event.get(if is_done { kind.spelling().member } else { "delta" });
    let text = if kind.is_call() { as_text(value) } else { value.string() };
    let Some(at) = item_for(kind, event, !text.is_empty(), output, builder) else { return };
    let (item, envelope) = (&mut output.items[at], &mut builder.envelope);
    let part = item.part(kind, event.get(kind.index_member()).count(), false, envelope);
    if !is_done {
        return part.extend(&text, event, envelope);
    }
    part.ended = true;
    item.conflicts |= !part.restate(&text, envelope) && kind.is_call();
    if item.is_call && item.name.is_empty() {
        item.name = event.get("name").string().into();
    }
}

fn read_part(
    mut kind: DeltaKind,
    is_done: bool,
    event: Value,
    output: &mut NativeOutput,
    builder: &mut Builder,
) {
    let (given, item_id) = (event.get("part"), event.get("item_id").string());
    let text = text_in(given);
    if kind == DeltaKind::Text {
        kind = match &*given.get("type").string() {
            _ if output.has("reasoning", &item_id) && !output.has("message", &item_id) => {
                DeltaKind::Reasoning
            }
            "reasoning_text" => DeltaKind::Reasoning,
            "refusal" => DeltaKind::Refusal,
            other if other != "output_text" && text.is_empty() => return,
            _ => DeltaKind::Text,
        };
    }
    let Some(at) = item_for(kind, event, !text.is_empty(), output, builder) else { return };
    let envelope = &mut builder.envelope;
    let part =
        output.items[at].part(kind, event.get(kind.index_member()).count(), !is_done, envelope);
    if is_done {
        part.ended = true;
        part.restate(&text, envelope);
        part.describe(given);
        if !text.is_empty() {
            part.close("", envelope);
        }
    } else if part.text.is_empty() {
        part.opening = text.into();
    }
}

fn is_event_name(name: &str) -> bool {
    (1..=MAX_EVENT_NAME).contains(&name.len())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._:-".contains(&byte))
}

/// Passes on an event of a hosted tool, of audio, or of a `vendor:` extension.
fn forward(name: &str, event: Value, output: &NativeOutput, builder: &mut Builder) -> bool {
    let mut kind = name.strip_prefix("response.").unwrap_or(name).split('.').next().unwrap_or("");
    while !kind.is_empty() && !output.has_kind(kind) {
        // `mcp_call_arguments` belongs to `mcp_call`.
        kind = kind.rsplit_once('_').unwrap_or_default().0;
    }
    let mut fields = members_of(event);
    fields.0.retain(|key, _| !matches!(&**key, "type" | "sequence_number" | "output_index"));
    if let Some(item) = output.find(kind, &address(event)).map(|at| &output.items[at]) {
        let Some(index) = item.index.filter(|_| !item.is_rebuilt && !item.ended) else {
            return false;
        };
        fields.set("item_id", json!(Quoted(&item.id)));
        fields.set("output_index", json!(index));
    } else if builder.compacts || !(name.contains(':') || name.starts_with("response.audio.")) {
        return false;
    }
    let envelope = &mut builder.envelope;
    if event.get("response_id").exists() {
        fields.set("response_id", json!("\"resp_", envelope.trace_id, "\""));
    }
    envelope.output_bytes += event.get("delta").text().decoded_len();
    envelope.emit(name, |out| {
        fields.0.iter().for_each(|(key, value)| put!(out, ",", Quoted(key), ":", value));
    });
    true
}

/// Some servers write an error with empty members when there is none.
fn is_error(error: Value) -> bool {
    [error, error.get("message"), error.get("code")].iter().any(|member| !member.text().is_empty())
        || error.get("code").count().is_some_and(|code| code > 0)
}

/// The nearest reason that SDKs know.
fn known_reason(reason: &str) -> &str {
    let folded = reason.to_ascii_lowercase();
    if REASONS.contains(&reason) {
        reason
    } else if FILTERS.iter().any(|word| folded.contains(word)) {
        "content_filter"
    } else {
        "max_output_tokens"
    }
}
