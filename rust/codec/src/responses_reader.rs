//! Reads a native Responses reply. Events pass through, with what lax servers omit filled in.

use std::collections::HashMap;

use crate::builder::Builder;
use crate::envelope::{Status, put_filled};
use crate::json::is_cut;
use crate::passage::Prose;
use crate::reply::Reader;
use crate::tape::{Document, Value};
use crate::text::{Quoted, close, put_open_without};

const IN_CONTENT: [&str; 4] = [
    "response.output_text.",
    "response.content_part.",
    "response.refusal.",
    "response.reasoning_text.",
];

fn is_cut_call(item: Value) -> bool {
    matches!(&*item.get("type").string(), "function_call" | "custom_tool_call")
        && (item.get("status").string() == "incomplete" || is_cut(&item.get("arguments").string()))
}

#[derive(Default)]
pub struct ResponsesReader {
    positions: HashMap<String, usize>,
    done_reasoning: HashMap<String, Vec<u8>>,
    streamed: Vec<Document>,
}

impl Reader for ResponsesReader {
    fn event(&mut self, event: Value, builder: &mut Builder) {
        let kind = event.get("type").string();
        match &*kind {
            "response.completed" | "response.incomplete" | "response.failed" => {
                self.close(event.get("response"), &kind["response.".len()..], builder);
            }
            "response.output_item.done" if builder.compacts => {
                self.streamed.extend(Document::object(Vec::from(event.get("item").raw())));
            }
            _ if builder.compacts => {}
            "response.created" if self.positions.is_empty() => {
                builder.envelope.adopt(event.get("response"))
            }
            "response.created" | "response.queued" | "response.in_progress" | "keepalive" | "" => {}
            _ if kind
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || b"._:-".contains(&byte)) =>
            {
                self.forward(&kind, event, builder);
            }
            _ => {}
        }
    }

    fn whole(&mut self, body: Value, builder: &mut Builder) {
        if body.get("output").is_array() {
            self.close(body, "completed", builder);
        }
    }

    /// Only a terminal event completes a native stream.
    fn finish(&mut self, _builder: &mut Builder, _said_done: bool) {}
}

impl ResponsesReader {
    fn forward(&mut self, kind: &str, event: Value, builder: &mut Builder) {
        let item =
            kind.starts_with("response.output_item.").then(|| event.get("item").filled()).flatten();
        let own_id = item.map(|item| item.get("id")).filter(|id| !id.text().is_empty());
        let item_id = || own_id.unwrap_or_else(|| event.get("item_id")).string();
        let mut position = match event.get("output_index").count() {
            Some(given) => Some(builder.envelope.first + given as usize),
            None => self.positions.get(&*item_id()).copied(),
        };
        let mut rewritten = None;
        if let Some(item) = item {
            let is_done = kind == "response.output_item.done";
            let written = if is_done { finished(item, builder) } else { announced(item) };
            let output = &mut builder.envelope.output;
            let at = *position.insert(position.unwrap_or(usize::MAX).min(output.len()));
            output.resize(output.len().max(at + 1), Vec::new());
            output[at].clone_from(&written);
            self.positions.insert(item_id().into(), at);
            if is_done && item.get("type").string() == "reasoning" {
                self.done_reasoning.insert(item_id().into(), written.clone());
            }
            if is_done && is_cut_call(item) {
                return;
            }
            rewritten = Some(written);
        }
        let envelope = &mut builder.envelope;
        envelope.written += event.get("delta").text().bytes().len();
        let response_id =
            event.get("response_id").exists().then(|| json!("\"resp_", envelope.turn_id, "\""));
        envelope.emit(kind, |out| {
            for (key, value) in event.members() {
                if matches!(key, "type" | "sequence_number" | "output_index") {
                    continue;
                }
                put!(out, ",", Quoted(key), ":");
                match (key, &rewritten, &response_id) {
                    ("item", Some(replacement), _) | ("response_id", _, Some(replacement)) => {
                        put!(out, replacement)
                    }
                    ("part", ..) if value.get("type").string() == "output_text" => {
                        put_filled(out, value, &[("annotations", "[]"), ("logprobs", "[]")]);
                    }
                    _ => put!(out, value),
                }
            }
            if let Some(position) = position {
                put!(out, r#","output_index":"#, position);
            }
            if !event.get("content_index").exists()
                && IN_CONTENT.iter().any(|stem| kind.starts_with(stem))
            {
                put!(out, r#","content_index":0"#);
            }
            if matches!(kind, "response.output_text.delta" | "response.output_text.done")
                && !event.get("logprobs").exists()
            {
                put!(out, r#","logprobs":[]"#);
            }
        });
    }

    fn close(&mut self, response: Value, implied: &str, builder: &mut Builder) {
        builder.envelope.meter.read_response(response);
        let (status, given_reason) = (
            response.get("status").string(),
            response.get("incomplete_details").get("reason").string(),
        );
        let mut reason = match if status.is_empty() { implied } else { &status } {
            "completed" => "",
            "incomplete" if given_reason.is_empty() => "max_output_tokens",
            "incomplete" => &given_reason,
            _ => {
                return match response.get("error").filled() {
                    Some(error) => builder.abort(json!(r#"{"error":"#, error, "}")),
                    None => builder.break_off("The upstream's response failed."),
                };
            }
        };
        let mut items: Vec<_> =
            response.get("output").items().filter(|item| item.is_object()).collect();
        if builder.compacts {
            if items.is_empty() {
                items.extend(self.streamed.iter().map(Document::root));
            }
            for message in items.into_iter().filter(|item| item.get("type").string() == "message") {
                message
                    .get("content")
                    .items()
                    .for_each(|part| builder.write(Prose::Text, &part.get("text").text()));
            }
            return builder.close(reason);
        }
        if !items.is_empty() {
            let finals: Vec<_> =
                items.into_iter().map(|item| self.final_item(item, builder)).collect();
            builder.envelope.output.splice(builder.envelope.first.., finals);
        }
        let envelope = &mut builder.envelope;
        envelope.adopt(response);
        for position in envelope.first..envelope.output.len() {
            // If nothing was streamed, announce the items now: Codex reads only these events.
            let is_unsent = self.positions.is_empty();
            if is_unsent {
                envelope.emit_item("response.output_item.added", position);
            }
            if Document::object(&envelope.output[position])
                .is_some_and(|item| is_cut_call(item.root()))
            {
                reason = if reason.is_empty() { "max_output_tokens" } else { reason };
            } else if is_unsent {
                envelope.emit_item("response.output_item.done", position);
            }
        }
        envelope.incomplete_reason = reason.into();
        envelope.settle(if reason.is_empty() { Status::Completed } else { Status::Incomplete });
    }

    /// Reasoning keeps the seal that it was streamed with.
    fn final_item(&self, item: Value, builder: &Builder) -> Vec<u8> {
        let id = item.get("id").string();
        let streamed = self
            .done_reasoning
            .get(&*id)
            .filter(|_| !id.is_empty() && item.get("type").string() == "reasoning");
        streamed.cloned().unwrap_or_else(|| finished(item, builder))
    }
}

fn announced(item: Value) -> Vec<u8> {
    let mut out = Vec::new();
    put_open_without(&mut out, item, &["encrypted_content"]);
    close(&mut out, b'}');
    out
}

fn finished(item: Value, builder: &Builder) -> Vec<u8> {
    let mut out = Vec::new();
    if item.get("type").string() == "reasoning" {
        let sealed = builder
            .seal_reasoning(&json!(r#","signature":"#, item.get("encrypted_content").text()));
        put_open_without(&mut out, item, &["encrypted_content"]);
        put!(&mut out, r#""encrypted_content":""#, sealed, "\"}");
    } else if is_cut_call(item) {
        put_open_without(&mut out, item, &["status"]);
        put!(&mut out, r#""status":"incomplete"}"#);
    } else {
        put!(&mut out, item);
    }
    out
}
