//! Writes a request for a native Responses upstream: the client's own, less the gateway's state.
//!
//! The upstream account is shared, so nothing is stored there and no stored id is sent.

use crate::dialect::{Dialect, EffortChange};
use crate::fields::{Notes, Result, TYPED, check_shape, for_each_item, unsupported};
use crate::history::{open_reasoning, open_summary};
use crate::native_history::{NativeHistory, changed, user_message};
use crate::request::{Request, is_reference};
use crate::seal::Sealer;
use crate::shapes::members_of;
use crate::tape::Value;
use crate::text::{Members, Quoted, Text, close};

const GATEWAY_FIELDS: [&str; 12] = [
    "model",
    "input",
    "store",
    "stream",
    "include",
    "previous_response_id",
    "conversation",
    "context_management",
    "background",
    "generate",
    "stream_id",
    "type",
];
const ENCRYPTED: &str = "reasoning.encrypted_content";
const NEEDS_CHAT: &str = r#"is a tool that this server lacks on the Responses API: set protocol = "chat" on its upstream"#;
const MAY_NAME_OBJECTS: [&str; 2] = ["prompt_cache_options", "image"];

/// Writes the upstream request body. `checkpoint` lifts the client's output limit.
pub fn write(
    out: &mut Vec<u8>,
    request: &Request,
    dialect: &Dialect,
    sealer: &Sealer,
    stream: bool,
    checkpoint: bool,
    notes: &mut Notes,
) -> Result {
    let root = request.root();
    let mut body = Members::with_capacity(16);
    body.set("model", json!(Quoted(&dialect.model)));
    body.set("store", b"false");
    body.set("stream", json!(stream));
    if !dialect.rejects("include") {
        let mut include = vec![b'['];
        for entry in root.get("include").items().filter(|entry| entry.string() != ENCRYPTED) {
            put!(&mut include, entry, ",");
        }
        put!(&mut include, Quoted(ENCRYPTED), "]");
        body.set("include", include);
    }
    let asked = root.get("reasoning").get("effort").string();
    let effort = dialect.efforts.get(&*asked); // the upstream may know one that the gateway does not
    for (name, value) in root.members() {
        let is_for_answer =
            request.compacts && name == "text" || checkpoint && name == "max_output_tokens";
        if GATEWAY_FIELDS.contains(&name) || is_for_answer {
            continue;
        }
        let is_rejected = dialect.rejects(name) || effort.is_some_and(|e| e.rejects(name));
        // The upstream is called in the foreground.
        if is_rejected || name == "background_options" {
            if value.is_given() {
                notes.drop(name);
            }
            continue;
        }
        if let Some(effort) = effort.filter(|effort| name == "reasoning" && effort.level != asked) {
            if !effort.level.is_empty() {
                notes.repair("effort_clamped");
                let level = json!(Quoted(&effort.level));
                body.set(name, changed(value, vec![("effort", Some(level))]));
            } else if effort.note != EffortChange::Kept {
                notes.drop("reasoning.effort");
            }
            continue;
        }
        body.set(name, value.raw());
        if MAY_NAME_OBJECTS.contains(&name) && value.is_given() {
            notes.opaque.push(value.raw().into());
        }
    }
    for (index, tool) in root.get("tools").items().enumerate() {
        let kind = tool.get("type").string();
        if !matches!(&*kind, "function" | "custom" | "namespace") {
            if dialect.rejects(&format!("tools.{kind}")) {
                return unsupported(&format!("tools[{index}].type"), NEEDS_CHAT);
            }
            notes.opaque.push(tool.raw().into());
        }
    }
    let declares_late =
        || request.input().items().any(|item| item.get("type").string() == "additional_tools");
    if request.compacts && (root.get("tools").items().next().is_some() || declares_late()) {
        body.set("tool_choice", br#""none""#);
    }
    dialect.body.apply(&mut body);
    out.push(b'{');
    body.put_inside(out);
    put!(out, r#","input":["#);
    put_input(out, request, dialect, sealer, notes)?;
    close(out, b']');
    out.push(b'}');
    Ok(())
}

/// Reasoning as the upstream wrote it, however little of it the client kept.
fn restored(item: Value, sealed: Value) -> Vec<u8> {
    let (mut members, signature) = (members_of(item), sealed.get("signature"));
    members.0.shift_remove("encrypted_content");
    let has = |source: Value, name| !source.get(name).text().is_empty();
    // Beside a signature, an id that the client left out would make OpenAI ask for the next item's.
    if has(sealed, "id") && (has(item, "id") || !has(sealed, "signature")) {
        members.set("id", sealed.get("id").raw());
    }
    if !item.get("summary").is_array() {
        members.set("summary", b"[]");
    }
    for name in ["summary", "content"] {
        if sealed.get(name).items().next().is_some() {
            members.set(name, sealed.get(name).raw());
        }
    }
    if has(sealed, "signature") {
        members.set("encrypted_content", signature.raw());
    }
    json!(members)
}

fn put_input(
    out: &mut Vec<u8>,
    request: &Request,
    dialect: &Dialect,
    sealer: &Sealer,
    notes: &mut Notes,
) -> Result {
    let (mut history, mut summaries, mut head) = (NativeHistory::new(dialect), Vec::new(), 0);
    // OpenAI refuses an item's id without the reasoning that came with it.
    let mut orphaned = false;
    for_each_item(request.input(), "input", |item| {
        check_shape(item, TYPED)?;
        let [kind, role] = item.get_all(["type", "role"]).map(Value::string);
        if is_reference(item, &kind) {
            return unsupported("id", "refers to an item that is not stored");
        }
        let without_id = |orphaned: bool| Vec::from_iter(orphaned.then_some(("id", None)));
        match &*kind {
            "compaction" => {
                put!(&mut summaries, user_message(&open_summary(item, dialect, sealer)?, b""), ",")
            }
            "compaction_trigger" => {}
            "reasoning" => {
                let sealed = open_reasoning(item, dialect, sealer);
                orphaned = sealed.is_none();
                match sealed {
                    Some(sealed) => history.add(restored(item, sealed.root()).into(), true),
                    None => notes.drop("input.reasoning"),
                }
            }
            "function_call_output" | "custom_tool_call_output" => {
                orphaned = false;
                history.add_result(item, notes);
            }
            "function_call" | "custom_tool_call" => {
                history.add_call(item, without_id(orphaned), notes)
            }
            "message" | "" => {
                orphaned &= role != "user";
                history.add(changed(item, without_id(orphaned)), role == "assistant");
            }
            _ => {
                history.add_built_in(item);
                notes.opaque.push(item.raw().into());
            }
        }
        if history.len() == head + 1 && (role == "system" || role == "developer") {
            head += 1;
        }
        Ok(())
    })?;
    let mut items = history.finish(notes);
    items.by_ref().take(head).for_each(|item| put!(out, item, ","));
    put!(out, summaries);
    items.for_each(|item| put!(out, item, ","));
    if request.compacts {
        put!(out, user_message(&Text::plain(&dialect.prompts.summarise), b""));
    }
    Ok(())
}
