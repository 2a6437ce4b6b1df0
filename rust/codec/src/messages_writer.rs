//! Writes an Anthropic Messages request.

use aws_lc_rs::digest::{SHA256, digest};

use crate::cache_markers::{cap_breakpoints, is_reused};
use crate::content::{Media, Part};
use crate::controls::{Controls, Format};
use crate::dialect::Dialect;
use crate::fields::Notes;
use crate::history::{Block, History, HistoryCall, Role, Turn};
use crate::json::is_space;
use crate::request::Request;
use crate::tape::Value;
use crate::text::{Members, Quoted, close, put_list};
use crate::tools::{Choice, ToolSet};

const MIN_BUDGET: u64 = 1024;
const MAX_USER_BYTES: usize = 256;
const BREAKPOINT: &[u8] = br#","cache_control":{"type":"ephemeral"}"#;
const NO_EQUIVALENT: [&str; 4] =
    ["frequency_penalty", "presence_penalty", "prompt_cache_retention", "prompt_cache_options"];

/// Writes the upstream request body.
pub fn write(
    out: &mut Vec<u8>,
    request: &Request,
    history: &mut History,
    mut controls: Controls,
    stream: bool,
) {
    let (root, dialect) = (request.root(), controls.dialect);
    out.push(b'{');
    head(root, history, &mut controls, stream).put_inside(out);

    let marks = cap_breakpoints(history, controls.notes);
    let has_key = !root.get("prompt_cache_key").text().is_empty();
    let place_breakpoints = is_reused(root, history) && marks == 0 && dialect.offers_ttl("default");
    if has_key && marks == 0 && !place_breakpoints {
        controls.notes.drop("prompt_cache_key");
    }
    // Where a marker can go: just inside the last block of the preamble and of each user message.
    let mut preamble_end = None;
    if history.tools.any_enabled() {
        put_list(out, r#","tools":["#, history.tools.enabled(), "]", |out, (name, tool)| {
            tool.put_declaration(out, name, "input_schema")
        });
        preamble_end = Some(out.len() - 2);
    }
    let mut system = history.system.iter().filter(|part| !part.is_blank()).peekable();
    if system.peek().is_some() {
        put_list(out, r#","system":["#, system, "]", |out, part| put_part(out, part, part.cache));
        preamble_end = Some(out.len() - 2);
    }
    if let Some(at) = preamble_end.filter(|_| place_breakpoints) {
        mark(out, at);
    }
    put!(out, r#","messages":["#);
    let mut messages = AnthropicMessages { out, dialect, role: None, user_ends: Vec::new() };
    messages.write(&history.turns, dialect.quirks.trailing_assistant && !controls.effort.thinks);
    if place_breakpoints {
        // The last message writes the cache; the one before it is where the last turn wrote.
        messages.user_ends.iter().rev().take(2).for_each(|at| mark(messages.out, *at));
    }
    close(out, b']');
    out.push(b'}');
}

fn mark(out: &mut Vec<u8>, at: usize) {
    out.splice(at..at, BREAKPOINT.iter().copied());
}

fn head<'a, 'c: 'a>(
    root: Value<'a>,
    history: &History,
    controls: &mut Controls<'c>,
    stream: bool,
) -> Members<'a> {
    let dialect = controls.dialect;
    let max_tokens = controls.max_tokens.expect("this protocol requires one");
    if controls.effort.budget > 0
        && (max_tokens <= MIN_BUDGET || began_without_thinking(&history.turns))
    {
        controls.disable_thinking();
    }
    let effort = controls.effort;
    let mut body = Members::with_capacity(12);
    body.set("model", json!(Quoted(&dialect.model)));
    body.set("max_tokens", json!(max_tokens));
    if stream {
        body.set("stream", b"true");
    }
    options(root, controls, &mut body);
    if effort.budget > 0 {
        let budget = effort.budget.min(max_tokens * 3 / 4).max(MIN_BUDGET);
        body.set("thinking", json!(r#"{"type":"enabled","budget_tokens":"#, budget, "}"));
    }
    let mut output = vec![b'{'];
    if !effort.level.is_empty() {
        put!(&mut output, r#""effort":"#, Quoted(&effort.level), ",");
    }
    if let Format::Schema(schema) = &controls.format {
        put!(&mut output, r#""format":{"type":"json_schema","schema":"#, schema, "}");
    }
    if output.len() > 1 {
        close(&mut output, b'}');
        body.set("output_config", output);
    }
    if let Some(choice) = choice(root, &history.tools).filter(|_| history.tools.any_enabled()) {
        body.set("tool_choice", choice);
    }
    controls.pass_fields(root, &mut body);
    effort.fields.apply(&mut body);
    dialect.body.apply(&mut body);
    body
}

/// A tool loop that began without a thinking block cannot go on with a thinking budget.
fn began_without_thinking(turns: &[Turn]) -> bool {
    let first = turns.iter().rev().take_while(|turn| turn.role == Role::Assistant).last();
    first.is_some_and(|turn| !matches!(turn.blocks[0], Block::Reasoning(_)))
}

fn options<'a>(root: Value<'a>, controls: &mut Controls, body: &mut Members<'a>) {
    let mut taken = controls.effort.thinks; // never with thinking, and never both
    for name in ["temperature", "top_p"] {
        let Some(value) = root.get(name).number() else { continue };
        if taken {
            controls.notes.drop(name);
        } else if controls.allow_or_drop(name) {
            taken = true;
            body.set(name, if value > 1.0 { b"1" } else { root.get(name).raw() });
            if value > 1.0 {
                controls.notes.repair("sampling_clamped");
            }
        }
    }
    if let Some(tier) =
        root.get("service_tier").given().filter(|_| controls.allow_or_drop("service_tier"))
    {
        match &*tier.string() {
            "auto" => body.set("service_tier", br#""auto""#),
            "default" => body.set("service_tier", br#""standard_only""#),
            _ => controls.notes.drop("service_tier"),
        }
    }
    let user = root.get("safety_identifier").text().or(root.get("user").text());
    if !user.is_empty() && controls.allow_or_drop("user") {
        let id = user_id(user.decode(), controls.notes);
        body.set("metadata", json!(r#"{"user_id":"#, Quoted(&id), "}"));
    }
    for name in NO_EQUIVALENT.into_iter().filter(|name| root.get(name).is_given()) {
        controls.notes.drop(name);
    }
    if root.get("text").get("verbosity").is_given() {
        controls.notes.drop("text.verbosity");
    }
}

/// Anthropic wants a short, opaque id: no email address and no phone number.
fn user_id(user: String, notes: &mut Notes) -> String {
    if user.contains('@') || user.starts_with('+') || user.len() > MAX_USER_BYTES {
        notes.repair("user_hashed");
        let hash = digest(&SHA256, user.as_bytes());
        return hash.as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
    }
    user
}

fn choice(root: Value, tools: &ToolSet) -> Option<Vec<u8>> {
    let serial =
        root.get("parallel_tool_calls").flag() == Some(false) && tools.choice != Choice::None;
    let mut out = match (tools.named, tools.choice) {
        (Some(named), _) => json!(r#"{"type":"tool","name":""#, tools.name(named), "\""),
        (None, Choice::Required) => json!(r#"{"type":"any""#),
        (None, Choice::None) => json!(r#"{"type":"none""#),
        (None, Choice::Auto) if serial => json!(r#"{"type":"auto""#),
        (None, Choice::Auto) => return None,
    };
    put!(&mut out, if serial { r#","disable_parallel_tool_use":true}"# } else { "}" });
    Some(out)
}

/// Writes the `messages` array, and notes where cache markers can go.
struct AnthropicMessages<'o> {
    out: &'o mut Vec<u8>,
    dialect: &'o Dialect,
    role: Option<Role>,
    user_ends: Vec<usize>,
}

impl AnthropicMessages<'_> {
    fn write(&mut self, turns: &[Turn], prefill: bool) {
        for turn in turns {
            if self.dialect.quirks.bound_signatures {
                self.instruction_before(turn);
            }
            let role = if turn.role == Role::Assistant { Role::Assistant } else { Role::User };
            for block in turn
                .blocks
                .iter()
                .filter(|block| !matches!(block, Block::Part(part) if part.is_blank()))
            {
                self.begin_block(role);
                put_block(self.out, block);
            }
            for call in turn.calls() {
                self.begin_block(Role::User);
                put_result(self.out, call);
            }
        }
        if self.role.is_none_or(|role| role == Role::Assistant && !(prefill && can_prefill(turns)))
        {
            self.continuation();
        }
        self.end_message();
    }

    /// What the gateway added to the request that this turn answered. Its signature covers that.
    fn instruction_before(&mut self, turn: &Turn) {
        let instruction =
            turn.reasoning_blocks().next().map(|first| first.get("instruction").text());
        if let Some(instruction) = instruction.filter(|text| !text.is_empty()) {
            self.begin_block(Role::User);
            put_part(self.out, &Part::text(instruction), None);
        }
    }

    fn continuation(&mut self) {
        self.begin_block(Role::User);
        put_part(self.out, &Part::plain(&self.dialect.prompts.continuation), None);
    }

    /// Gets ready for a block from `role`: neighbours of one role share a message.
    fn begin_block(&mut self, role: Role) {
        if self.role.is_none() && role == Role::Assistant {
            self.continuation();
        }
        if self.role == Some(role) {
            return self.out.push(b',');
        }
        self.end_message();
        self.role = Some(role);
        put!(
            self.out,
            r#"{"role":""#,
            if role == Role::User { "user" } else { "assistant" },
            r#"","content":["#
        );
    }

    fn end_message(&mut self) {
        if self.role == Some(Role::User) {
            self.user_ends.push(self.out.len() - 1);
        }
        if self.role.is_some() {
            put!(self.out, "]},");
        }
    }
}

fn can_prefill(turns: &[Turn]) -> bool {
    let last = turns
        .last()
        .filter(|turn| turn.role == Role::Assistant)
        .and_then(|turn| turn.blocks.last());
    matches!(last, Some(Block::Part(part)) if !part.body.decode().ends_with(is_space))
}

fn put_block(out: &mut Vec<u8>, block: &Block) {
    match block {
        Block::Part(part) => put_part(out, part, part.cache),
        Block::Call(call) => {
            put!(out, r#"{"type":"tool_use","id":"#, Quoted(&call.id), r#","name":""#, call.name);
            put!(out, r#"","input":"#, call.arguments, "}");
        }
        Block::Reasoning(opened) => {
            let (opened, signature) = (opened.root(), opened.root().get("signature").text());
            if opened.get("kind").string() == "redacted_thinking" {
                put!(out, r#"{"type":"redacted_thinking","data":"#, signature, "}");
            } else {
                put!(
                    out,
                    r#"{"type":"thinking","thinking":"#,
                    opened.get("text").text(),
                    r#","signature":"#,
                    signature,
                    "}"
                );
            }
        }
    }
}

fn put_result(out: &mut Vec<u8>, call: &HistoryCall) {
    let parts = call.result.iter().flatten();
    put!(out, r#"{"type":"tool_result","tool_use_id":"#, Quoted(&call.id));
    let mut content = parts.clone().filter(|part| !part.is_blank()).peekable();
    if content.peek().is_some() {
        put_list(out, r#","content":["#, content, "]", |out, part| put_part(out, part, None));
    }
    // A marker is refused inside a result, so it goes on the result.
    end_block(out, parts.rev().find_map(|part| part.cache));
}

fn put_part(out: &mut Vec<u8>, part: &Part, cache: Option<Value>) {
    if part.is_text() {
        put!(out, r#"{"type":"text","text":"#, part.body);
        return end_block(out, cache);
    }
    put!(
        out,
        r#"{"type":""#,
        if part.kind == Media::Image { "image" } else { "document" },
        r#"","source":"#
    );
    if let Some((media_type, data)) = part.inline() {
        put!(
            out,
            r#"{"type":"base64","media_type":"#,
            Quoted(&media_type),
            r#","data":"#,
            data,
            "}"
        );
    } else {
        put!(out, r#"{"type":"url","url":"#, part.body, "}");
    }
    if part.kind == Media::File && !part.label.is_empty() {
        put!(out, r#","title":"#, part.label);
    }
    end_block(out, cache);
}

fn end_block(out: &mut Vec<u8>, cache: Option<Value>) {
    if let Some(cache) = cache {
        put!(out, r#","cache_control":"#, cache);
    }
    out.push(b'}');
}
