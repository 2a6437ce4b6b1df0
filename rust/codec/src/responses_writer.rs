//! Writes a request for a native Responses upstream: the client's own, less the gateway's state.
//!
//! The upstream account is shared, so nothing is stored there and no stored id is sent.

use crate::dialect::Dialect;
use crate::fields::{Notes, Result, TYPED, each, shaped, unsupported};
use crate::history::{open_reasoning, open_summary};
use crate::request::{Request, is_reference};
use crate::seal::Sealer;
use crate::text::{Members, Quoted, Text, close, put_open_without};

const OURS: [&str; 9] = [
    "model",
    "input",
    "store",
    "stream",
    "include",
    "previous_response_id",
    "context_management",
    "generate",
    "type",
];
const ENCRYPTED: &str = "reasoning.encrypted_content";
const MAY_NAME_OBJECTS: [&str; 2] = ["prompt_cache_options", "image"];

pub fn write(
    out: &mut Vec<u8>,
    request: &Request,
    dialect: &Dialect,
    sealer: &Sealer,
    stream: bool,
    covering: bool,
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
    for (name, value) in root.members() {
        let is_for_answer =
            request.compacts && name == "text" || covering && name == "max_output_tokens";
        if OURS.contains(&name) || is_for_answer {
            continue;
        }
        if dialect.rejects(name) {
            if value.is_given() {
                notes.drop(name);
            }
            continue;
        }
        body.set(name, value.raw());
        if MAY_NAME_OBJECTS.contains(&name) && value.is_given() {
            notes.opaque.push(value.raw().into());
        }
    }
    for tool in root.get("tools").items() {
        if !matches!(&*tool.get("type").string(), "function" | "custom" | "namespace") {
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

fn put_user(out: &mut Vec<u8>, text: &Text) {
    put!(
        out,
        r#"{"type":"message","role":"user","content":[{"type":"input_text","text":"#,
        text,
        "}]},"
    );
}

fn put_input(
    out: &mut Vec<u8>,
    request: &Request,
    dialect: &Dialect,
    sealer: &Sealer,
    notes: &mut Notes,
) -> Result {
    let (mut summaries, mut head) = (Vec::new(), out.len());
    // OpenAI refuses an item's id without the reasoning that came with it.
    let mut orphaned = false;
    each(request.input(), "input", |item| {
        shaped(item, TYPED)?;
        let (kind, role, start) = (item.get("type").string(), item.get("role").string(), out.len());
        if is_reference(item, &kind) {
            return unsupported("id", "refers to an item that is not stored");
        }
        match &*kind {
            "compaction" => put_user(&mut summaries, &open_summary(item, dialect, sealer)?),
            "compaction_trigger" => {}
            "reasoning" => {
                let payload = open_reasoning(item, dialect, sealer);
                orphaned = payload.is_none();
                let Some(payload) = payload else {
                    notes.drop("input.reasoning");
                    return Ok(());
                };
                put_open_without(out, item, &["encrypted_content"]);
                let native = payload.root().get("signature").text();
                if !native.is_empty() {
                    put!(out, r#""encrypted_content":"#, native);
                }
                close(out, b'}');
                out.push(b',');
            }
            "function_call_output" | "custom_tool_call_output" => {
                orphaned = false;
                put!(out, item.raw(), ",");
            }
            "message" | "function_call" | "custom_tool_call" | "" => {
                orphaned &= role != "user";
                if orphaned {
                    put_open_without(out, item, &["id"]);
                    close(out, b'}');
                } else {
                    put!(out, item.raw());
                }
                out.push(b',');
            }
            _ => {
                put!(out, item.raw(), ",");
                notes.opaque.push(item.raw().into());
            }
        }
        if start == head && (role == "system" || role == "developer") {
            head = out.len();
        }
        Ok(())
    })?;
    out.splice(head..head, summaries);
    if request.compacts {
        put_user(out, &Text::plain(&dialect.words.summarise));
    }
    Ok(())
}
