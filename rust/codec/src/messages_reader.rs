//! Reads an Anthropic Messages reply.

use std::collections::HashSet;
use std::sync::Arc;

use crate::builder::Builder;
use crate::call_tracker::{CallTracker, Fragment, arguments_of};
use crate::dialect::Vocabulary;
use crate::ending::{Ending, Meaning, fail_unreadable};
use crate::envelope::Status;
use crate::reply::ReplyReader;
use crate::tape::Value;
use crate::text::Text;
use crate::text_item::TextKind;

const DELTAS: [&str; 6] =
    ["", "text_delta", "thinking_delta", "signature_delta", "input_json_delta", "citations_delta"];
/// Blocks that are not the answer.
const NOTICES: [&str; 3] = ["fallback", "compaction", "mcp_tool_listing"];

/// Reads content blocks. Those of tools that the provider runs itself are passed over.
pub struct MessagesReader {
    calls: CallTracker,
    ending: Ending,
    skipped: HashSet<Option<u64>>,
}

impl ReplyReader for MessagesReader {
    fn event(&mut self, event: Value, builder: &mut Builder) {
        let (index, delta) = (event.get("index"), event.get("delta"));
        match &*event.get("type").name() {
            b"content_block_delta" => self.delta(index, delta, builder),
            b"content_block_start" => {
                self.start(index.count(), event.get("content_block"), builder)
            }
            b"message_start" => self.read_message(event.get("message"), builder),
            b"message_delta" => {
                self.ending.record(delta.get("stop_reason"), Meaning::Failed);
                builder.envelope.meter.read_messages(event.get("usage"));
            }
            b"message_stop" => self.close(builder),
            _ => {}
        }
    }

    fn whole(&mut self, body: Value, builder: &mut Builder) {
        self.ending.record(body.get("stop_reason"), Meaning::Failed);
        self.read_message(body, builder);
        if !body.get("content").is_array() && !body.get("content").is_string() {
            self.ending.unread = "content".into();
        }
    }

    fn finish(&mut self, builder: &mut Builder, is_terminated: bool) {
        if !self.ending.reason.is_empty() || is_terminated {
            self.close(builder);
        }
    }
}

impl MessagesReader {
    pub fn new(vocabulary: &Arc<Vocabulary>) -> Self {
        let ending = Ending::new(vocabulary, "stop_reason");
        Self { calls: CallTracker::new(true), ending, skipped: HashSet::new() }
    }

    fn read_message(&mut self, message: Value, builder: &mut Builder) {
        builder.write(TextKind::Text, &message.get("content").text());
        for (index, block) in (0..).zip(message.get("content").items()) {
            if builder.envelope.status == Status::InProgress {
                self.start(Some(index), block, builder);
            }
        }
        builder.envelope.meter.read_messages(message.get("usage"));
    }

    fn delta(&mut self, index: Value, delta: Value, builder: &mut Builder) {
        builder.write(TextKind::Text, &delta.get("text").text());
        builder.write_reasoning("thinking", &delta.get("thinking").text());
        sign(&delta.get("signature").text(), builder);
        if let Some(json) = delta.get("partial_json").given()
            && !self.skipped.contains(&index.count())
        {
            let (index, arguments) = (index.count(), arguments_of(json));
            self.calls.add(&Fragment { index, arguments, ..Fragment::default() }, builder);
        }
        let kind = delta.get("type").name();
        if !DELTAS.iter().any(|known| *known.as_bytes() == *kind) {
            self.ending.unread = delta.get("type").string().into();
        }
    }

    fn start(&mut self, index: Option<u64>, block: Value, builder: &mut Builder) {
        self.skipped.remove(&index);
        match &*block.get("type").string() {
            "text" => builder.write(TextKind::Text, &block.get("text").text()),
            named @ ("thinking" | "redacted_thinking") => {
                let kind = if named == "thinking" { "thinking" } else { "redacted_thinking" };
                builder.start_reasoning(); // each block has its own signature, so its own item
                if let Some(state) = builder.reasoning_state() {
                    state.kind = Some(kind);
                }
                builder.write_reasoning(kind, &block.get("thinking").text());
                sign(&block.get("signature").text().or(block.get("data").text()), builder);
            }
            "tool_use" => {
                let (id, name) = (block.get("id").string(), block.get("name").string());
                let default = arguments_of(block.get("input"));
                self.calls
                    .add(&Fragment { index, id, name, default, ..Fragment::default() }, builder);
            }
            kind if NOTICES.contains(&kind)
                || kind.ends_with("_tool_use")
                || kind.ends_with("_tool_result") =>
            {
                self.skipped.insert(index);
                self.ending.unread = kind.into();
            }
            "" => fail_unreadable("content", builder),
            kind => fail_unreadable(kind, builder),
        }
    }

    fn close(&mut self, builder: &mut Builder) {
        if self.ending.reason.is_empty() {
            builder.abort_with_message("The upstream's reply ended without a stop_reason.");
        } else {
            self.ending.close(&mut self.calls, builder);
        }
    }
}

fn sign(signature: &Text, builder: &mut Builder) {
    if !signature.is_empty()
        && let Some(state) = builder.reasoning_state()
    {
        state.signature.push(signature);
    }
}
