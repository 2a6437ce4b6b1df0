//! Writes a Chat Completions request.

use std::collections::HashMap;

use crate::cache_markers::{cap_breakpoints, is_reused};
use crate::content::{CHAT_CACHE_TTL, Media, Part};
use crate::controls::{Controls, Format};
use crate::dialect::{Dialect, FilePart, ReasoningField};
use crate::fields::Notes;
use crate::history::{History, Role, Turn};
use crate::request::Request;
use crate::tape::Value;
use crate::text::{Members, Quoted, Text, close, put_list};
use crate::tools::{Choice, Tool};

const SAME_NAME: [&str; 9] = [
    "temperature",
    "top_p",
    "frequency_penalty",
    "presence_penalty",
    "service_tier",
    "user",
    "safety_identifier",
    "prompt_cache_key",
    "prompt_cache_retention",
];

/// Writes the upstream request body.
pub fn write(
    out: &mut Vec<u8>,
    request: &Request,
    history: &mut History,
    mut controls: Controls,
    stream: bool,
) {
    let (root, dialect) = (request.root(), controls.dialect);
    let mut body = Members::with_capacity(12);
    body.set("model", json!(Quoted(&dialect.model)));
    if stream {
        body.set("stream", b"true");
        if !dialect.rejects("stream_options") {
            body.set("stream_options", br#"{"include_usage":true}"#);
        }
    }
    if let Some(limit) = controls.max_tokens {
        body.set(&dialect.quirks.max_tokens_field, json!(limit));
    }
    for name in SAME_NAME {
        if let Some(value) = root.get(name).given().filter(|_| controls.allow_or_drop(name)) {
            body.set(name, value.raw());
        }
    }
    if let Some(options) = root.get("prompt_cache_options").given() {
        let kept = cache_options(options, &mut controls);
        if !kept.0.is_empty() {
            body.set("prompt_cache_options", json!(kept));
        }
    }
    // One marker at the top level follows the end of the conversation, and changes no message.
    if dialect.quirks.cache_control
        && cap_breakpoints(history, controls.notes) == 0
        && is_reused(root, history)
        && dialect.offers_ttl("default")
    {
        body.set("cache_control", br#"{"type":"ephemeral"}"#);
    }
    let tools = &history.tools;
    if let Some(verbosity) = root
        .get("text")
        .get("verbosity")
        .given()
        .filter(|_| controls.allow_or_drop("text.verbosity"))
    {
        body.set("verbosity", verbosity.raw());
    }
    if let Some(top) = controls.top_logprobs {
        body.set("logprobs", b"true");
        if top > 0 {
            body.set("top_logprobs", json!(top));
        }
    }
    match &controls.format {
        Format::Text => {}
        Format::Json => body.set("response_format", br#"{"type":"json_object"}"#),
        Format::Schema(schema) => body.set("response_format", format(history.format, schema)),
    }
    if tools.any_enabled() {
        match (tools.named, tools.choice) {
            (Some(named), _) => {
                body.set(
                    "tool_choice",
                    json!(r#"{"type":"function","function":{"name":""#, tools.name(named), "\"}}"),
                );
            }
            (None, Choice::None) => body.set("tool_choice", br#""none""#),
            (None, Choice::Required) => body.set("tool_choice", br#""required""#),
            (None, Choice::Auto) => {}
        }
        if let Some(parallel) = root
            .get("parallel_tool_calls")
            .given()
            .filter(|_| controls.allow_or_drop("parallel_tool_calls"))
        {
            body.set("parallel_tool_calls", parallel.raw());
        }
    }
    controls.pass_fields(root, &mut body);
    controls.effort.fields.apply(&mut body);
    dialect.body.apply(&mut body);
    out.push(b'{');
    body.put_inside(out);
    if tools.any_enabled() {
        put_list(out, r#","tools":["#, tools.enabled(), "]", |out, (name, tool)| {
            put_tool(out, name, tool)
        });
    }
    put!(out, r#","messages":["#);
    ChatMessages { out, dialect, last: "" }.write(history, controls.notes);
    close(out, b']');
    out.push(b'}');
}

/// Those that Chat has. Without breakpoints, mode `explicit` would turn caching off.
fn cache_options<'a>(options: Value<'a>, controls: &mut Controls) -> Members<'a> {
    let mut kept = Members::with_capacity(2);
    if !options.is_object() {
        controls.notes.drop("prompt_cache_options");
    } else if controls.allow_or_drop("prompt_cache_options") {
        let has_modes = controls.dialect.quirks.cache_breakpoints;
        let modes: &[&str] = if has_modes { &["implicit", "explicit"] } else { &[] };
        for (name, allowed) in [("mode", modes), ("ttl", &[CHAT_CACHE_TTL])] {
            let value = options.get(name);
            if allowed.contains(&&*value.string()) {
                kept.set(name, value.raw());
            } else if value.is_given() {
                controls.notes.drop(&format!("prompt_cache_options.{name}"));
            }
        }
    }
    kept
}

fn format(wanted: Value, schema: &[u8]) -> Vec<u8> {
    let name = wanted.get("name").text().or(Text::escaped(b"response"));
    let mut out = json!(r#"{"type":"json_schema","json_schema":{"name":"#, name);
    for key in ["description", "strict"] {
        if let Some(value) = wanted.get(key).given() {
            put!(&mut out, ",\"", key, "\":", value);
        }
    }
    put!(&mut out, r#","schema":"#, schema, "}}");
    out
}

fn put_tool(out: &mut Vec<u8>, name: &str, tool: &Tool) {
    put!(out, r#"{"type":"function","function":"#);
    tool.put_declaration(out, name, "parameters");
    out.push(b'}');
}

/// Writes the `messages` array. `last` is the role of the latest message.
struct ChatMessages<'o> {
    out: &'o mut Vec<u8>,
    dialect: &'o Dialect,
    last: &'static str,
}

impl ChatMessages<'_> {
    fn write(mut self, history: &History, notes: &mut Notes) {
        if !history.system.is_empty() {
            self.add_message("system", history.system.iter(), r"\n\n");
        }
        for turn in &history.turns {
            match turn.role {
                Role::System => self.add_message("system", turn.parts(), r"\n"),
                Role::User => self.add_message("user", turn.parts(), r"\n"),
                Role::Assistant => {
                    self.assistant(turn, notes);
                    self.results(turn);
                }
            }
        }
        if self.last.is_empty()
            || self.last == "assistant" && !self.dialect.quirks.trailing_assistant
        {
            self.add_message("user", [Part::plain(&self.dialect.prompts.continuation)].iter(), "");
        }
    }

    fn add_message<'p>(
        &mut self,
        role: &'static str,
        parts: impl Iterator<Item = &'p Part<'p>> + Clone,
        separator: &str,
    ) {
        if self.last == "tool" && !self.dialect.quirks.user_after_tool {
            put!(
                self.out,
                r#"{"role":"assistant","content":"#,
                Quoted(&self.dialect.prompts.acknowledge),
                "},"
            );
        }
        put!(self.out, r#"{"role":""#, role, r#"","content":"#);
        self.content(parts, separator);
        put!(self.out, "},");
        self.last = role;
    }

    fn content<'p>(&mut self, parts: impl Iterator<Item = &'p Part<'p>> + Clone, separator: &str) {
        // Where markers come and go, joining only the unmarked texts would change the cached prompt.
        let quirks = &self.dialect.quirks;
        let takes_markers = quirks.cache_breakpoints || quirks.cache_control;
        let stays_split = takes_markers && parts.clone().nth(1).is_some();
        if stays_split || !parts.clone().all(|part| part.is_text() && part.cache.is_none()) {
            return put_list(self.out, "[", parts, "]", |out, part| {
                put_part(out, part, self.dialect)
            });
        }
        self.out.push(b'"');
        for (index, part) in parts.enumerate() {
            put!(self.out, if index > 0 { separator } else { "" }, part.body.bytes());
        }
        self.out.push(b'"');
    }

    /// Tool messages hold only text, so attachments follow the last result.
    fn results(&mut self, turn: &Turn) {
        let prompts = &self.dialect.prompts;
        let (mut attached, pointer) = (Vec::new(), Part::plain(&prompts.media_follows));
        for call in turn.calls() {
            let parts = call.result.iter().flatten();
            let media = parts.clone().filter(|part| !part.is_text());
            let has_media = media.clone().next().is_some();
            if has_media {
                attached
                    .push((Part::plain(&format!("{}{}:", prompts.media_intro, call.id)), media));
            }
            put!(self.out, r#"{"role":"tool","tool_call_id":"#, Quoted(&call.id), r#","content":"#);
            self.content(
                parts.filter(|part| part.is_text()).chain(has_media.then_some(&pointer)),
                r"\n",
            );
            put!(self.out, "},");
            self.last = "tool";
        }
        if !attached.is_empty() {
            let parts =
                attached.iter().flat_map(|(intro, media)| [intro].into_iter().chain(media.clone()));
            self.add_message("user", parts, r"\n");
        }
    }

    fn assistant(&mut self, turn: &Turn, notes: &mut Notes) {
        let quirks = &self.dialect.quirks;
        let (mut reasoning, mut spelling) = (Text::default(), "".into());
        for opened in turn.reasoning_blocks() {
            let text = sealed_text(opened);
            if !reasoning.is_empty() {
                reasoning.push(&text);
            } else if !text.is_empty() {
                (reasoning, spelling) = (text, opened.get("kind").string());
            }
        }
        let spelling = match quirks.reasoning_field {
            ReasoningField::Auto => &*spelling,
            ReasoningField::Reasoning => "reasoning",
            ReasoningField::ReasoningContent => "reasoning_content",
            ReasoningField::None => "none",
        };
        put!(self.out, r#"{"role":"assistant","content":"#);
        if spelling == "parts" {
            put!(
                self.out,
                r#"[{"type":"thinking","thinking":[{"type":"text","text":"#,
                reasoning,
                "}]}"
            );
            for part in turn.parts() {
                self.out.push(b',');
                put_part(self.out, part, self.dialect);
            }
            self.out.push(b']');
        } else if spelling == "tags" {
            let tagged = Part::text(
                Text::escaped(b"<think>").then(&reasoning).then(&Text::escaped(b"</think>")),
            );
            self.content([&tagged].into_iter().chain(turn.parts()), r"\n");
        } else if turn.parts().next().is_some() {
            self.content(turn.parts(), r"\n");
        } else {
            put!(self.out, "null");
        }
        match spelling {
            "reasoning" | "reasoning_content"
                if !reasoning.is_empty() || quirks.reasoning_required =>
            {
                put!(self.out, ",\"", spelling, "\":", reasoning);
            }
            "none" if !reasoning.is_empty() => notes.drop("input.reasoning"),
            _ => {}
        }
        let mut details =
            turn.reasoning_blocks().flat_map(|opened| opened.get("details").items()).peekable();
        if details.peek().is_some() {
            put_list(self.out, r#","reasoning_details":["#, details, "]", |out, detail| {
                put!(out, detail)
            });
        }
        if turn.calls().next().is_some() {
            self.calls(turn);
        }
        put!(self.out, "},");
        self.last = "assistant";
    }

    fn calls(&mut self, turn: &Turn) {
        let mut extras: HashMap<_, _> =
            turn.reasoning_blocks().flat_map(|opened| opened.get("extras").members()).collect();
        let placeholder = &self.dialect.quirks.missing_signature;
        let mut needs_placeholder = !placeholder.is_empty() && extras.is_empty();
        put_list(self.out, r#","tool_calls":["#, turn.calls(), "]", |out, call| {
            put!(
                out,
                r#"{"id":"#,
                Quoted(&call.id),
                r#","type":"function","function":{"name":""#,
                call.name
            );
            put!(out, r#"","arguments":"#, call.arguments, "}");
            if std::mem::take(&mut needs_placeholder) {
                put!(
                    out,
                    r#","extra_content":{"google":{"thought_signature":"#,
                    Quoted(placeholder),
                    "}}"
                );
            } else if !extras.is_empty()
                && let Some(extra) = extras.remove(&*call.client_id)
            {
                put!(out, r#","extra_content":"#, extra);
            }
            out.push(b'}');
        });
    }
}

fn put_part(out: &mut Vec<u8>, part: &Part, dialect: &Dialect) {
    let label = &part.label;
    if part.is_text() {
        put!(out, r#"{"type":"text","text":"#, part.body);
    } else if part.kind == Media::File {
        put_open_file(out, part, dialect.quirks.file_part);
    } else if part.kind == Media::Audio
        && let Some((media_type, data)) = part.inline()
    {
        let encoding = match media_type.strip_prefix("audio/").unwrap_or(&media_type) {
            "mpeg" => "mp3",
            "x-wav" | "wave" => "wav",
            "mp4" => "m4a",
            other => other,
        };
        put!(
            out,
            r#"{"type":"input_audio","input_audio":{"data":""#,
            Text::plain(&dialect.quirks.audio_prefix).bytes()
        );
        put!(out, data.bytes(), r#"","format":"#, Quoted(encoding), "}");
    } else {
        let kind = part.kind.name();
        put!(out, r#"{"type":""#, kind, r#"_url",""#, kind, r#"_url":{"url":"#, part.body);
        if !label.is_empty() {
            put!(out, r#","detail":"#, label);
        }
        out.push(b'}');
    }
    match part.cache {
        Some(_) if dialect.quirks.cache_breakpoints => {
            put!(out, r#","prompt_cache_breakpoint":{"mode":"explicit"}"#);
        }
        Some(cache) => put!(out, r#","cache_control":"#, cache),
        None => {}
    }
    out.push(b'}');
}

/// Writes a document's part, without its closing brace.
fn put_open_file(out: &mut Vec<u8>, part: &Part, form: FilePart) {
    match form {
        FilePart::File => {
            let name = part.label.clone().or(Text::escaped(b"file.pdf"));
            put!(out, r#"{"type":"file","file":{"filename":"#, name);
            put!(out, r#","file_data":"#, part.body, "}");
        }
        FilePart::ImageUrl => {
            put!(out, r#"{"type":"image_url","image_url":{"url":"#, part.body, "}")
        }
        FilePart::DocumentUrl => put!(out, r#"{"type":"document_url","document_url":"#, part.body),
    }
}

/// Reasoning that came only as details is sealed only in them.
fn sealed_text(opened: Value<'_>) -> Text<'_> {
    let text = opened.get("text").text();
    if !text.is_empty() || opened.get("kind").string() != "details" {
        return text;
    }
    opened.get("details").items().fold(text, |text, detail| {
        text.then(&detail.get("text").text().or(detail.get("summary").text()))
    })
}
