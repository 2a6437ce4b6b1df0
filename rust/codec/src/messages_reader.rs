//! Reads an Anthropic Messages reply.

use std::collections::HashMap;

use crate::builder::Builder;
use crate::envelope::Status;
use crate::passage::Prose;
use crate::reply::Reader;
use crate::tape::Value;
use crate::text::{Compact, Text};

#[derive(Default)]
pub struct MessagesReader {
    calls: HashMap<Option<u64>, Option<usize>>,
    stop: String,
}

impl Reader for MessagesReader {
    fn event(&mut self, event: Value, builder: &mut Builder) {
        let (index, delta) = (event.get("index"), event.get("delta"));
        match &*event.get("type").string() {
            "content_block_delta" => {
                builder.write(Prose::Text, &delta.get("text").text());
                builder.think("thinking", &delta.get("thinking").text());
                if let Some(fragment) = delta.get("partial_json").given() {
                    builder.extend_call(
                        self.calls.get(&index.count()).copied().flatten(),
                        &fragment.string(),
                    );
                }
                sign(&delta.get("signature").text(), builder);
            }
            "content_block_start" => self.start(index.count(), event.get("content_block"), builder),
            "message_start" => {
                builder.envelope.meter.read_messages(event.get("message").get("usage"))
            }
            "message_delta" => {
                let stop = delta.get("stop_reason").string();
                if !stop.is_empty() {
                    self.stop = stop.into();
                }
                builder.envelope.meter.read_messages(event.get("usage"));
            }
            "message_stop" => self.close(builder),
            _ => {}
        }
    }

    fn whole(&mut self, body: Value, builder: &mut Builder) {
        body.get("content").items().for_each(|block| self.start(None, block, builder));
        builder.envelope.meter.read_messages(body.get("usage"));
        self.stop = body.get("stop_reason").string().into();
        if body.get("content").is_array() {
            self.close(builder);
        }
    }

    fn finish(&mut self, builder: &mut Builder, _said_done: bool) {
        if !self.stop.is_empty() {
            self.close(builder);
        }
    }
}

impl MessagesReader {
    fn start(&mut self, index: Option<u64>, block: Value, builder: &mut Builder) {
        match &*block.get("type").string() {
            "text" => builder.write(Prose::Text, &block.get("text").text()),
            named @ ("thinking" | "redacted_thinking") => {
                let kind = if named == "thinking" { "thinking" } else { "redacted_thinking" };
                builder.end_passage(Status::Completed); // each block has its own signature, so its own item
                if let Some(state) = builder.reasoning_state() {
                    state.kind = Some(kind);
                }
                builder.think(kind, &block.get("thinking").text());
                sign(&block.get("signature").text().or(block.get("data").text()), builder);
            }
            "tool_use" => {
                let call_id = builder.claim_call_id(&block.get("id").string());
                let call = builder.start_call(&call_id, &block.get("name").string());
                self.calls.insert(index, call);
                if let Some(given) = block.get("input").filled() {
                    builder.extend_call(call, &Compact(given).string());
                }
            }
            _ => {}
        }
    }

    fn close(&self, builder: &mut Builder) {
        match &*self.stop {
            "schema_enforcement_failed" => {
                builder.break_off("The model's output did not follow the schema.")
            }
            "max_tokens" | "model_context_window_exceeded" | "pause_turn" => {
                builder.close("max_output_tokens")
            }
            "refusal" => builder.close("content_filter"),
            _ => builder.close(""),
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
