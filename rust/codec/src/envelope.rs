//! The response object and the events that carry it: numbering, the opening and the ending.

use std::borrow::Cow;
use std::time::{SystemTime, UNIX_EPOCH};

use crate::dialect::Plan;
use crate::long_texts::LongTexts;
use crate::mcp_secrets::put_public_tool;
use crate::native_output::NativeOutput;
use crate::request::conversation_id;
use crate::shapes::{SHAPES, coerce};
use crate::tape::{Document, Value};
use crate::text::{Members, PIECE, Put, Quoted, Text, close, put_list, put_open_without};
use crate::usage::Meter;

const ECHO_DEFAULTS: [(&str, &str); 18] = [
    ("instructions", "null"),
    ("tools", "[]"),
    ("max_output_tokens", "null"),
    ("max_tool_calls", "null"),
    ("parallel_tool_calls", "true"),
    ("temperature", "1"),
    ("top_p", "1"),
    ("presence_penalty", "0"),
    ("frequency_penalty", "0"),
    ("top_logprobs", "0"),
    ("truncation", "\"disabled\""),
    ("service_tier", "\"default\""),
    ("metadata", "{}"),
    ("safety_identifier", "null"),
    ("prompt_cache_key", "null"),
    ("tool_choice", "\"auto\""),
    ("reasoning", r#"{"effort":null,"summary":null}"#),
    ("text", r#"{"format":{"type":"text"}}"#),
];
/// Past this many bytes of events, each delta is a group of its own, which is quick to decode.
const MAX_GROUPED: usize = 1 << 20;
/// Where `tools` is among the echoed settings.
const TOOLS: usize = 1;
const GATEWAY_MEMBERS: [&str; 17] = [
    "id",
    "object",
    "created_at",
    "completed_at",
    "status",
    "model",
    "store",
    "background",
    "previous_response_id",
    "conversation",
    "incomplete_details",
    "error",
    "output",
    "usage",
    "type",
    "sequence_number",
    "output_text",
];

/// The status of a response or of an item.
#[derive(Clone, Copy, PartialEq)]
pub enum Status {
    InProgress,
    Completed,
    Incomplete,
    Failed,
}

impl Status {
    /// As the API spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::InProgress => "in_progress",
            Self::Completed => "completed",
            Self::Incomplete => "incomplete",
            Self::Failed => "failed",
        }
    }
}

/// The `error` that the client gets in a failed response.
pub struct ErrorObject {
    pub kind: String,
    pub code: String,
    pub message: String,
}

impl ErrorObject {
    fn members(&self) -> Vec<u8> {
        json!(
            r#""code":"#,
            Quoted(&self.code),
            r#","message":"#,
            Quoted(&self.message),
            r#","param":null"#
        )
    }

    fn object(&self) -> Vec<u8> {
        json!(r#"{"type":"#, Quoted(&self.kind), ",", self.members(), "}")
    }
}

/// Writes the object with a default after its own members for each that is absent or null.
fn put_with_defaults(out: &mut Vec<u8>, object: Value, defaults: &[(&str, &str)]) {
    let missing = || defaults.iter().filter(|(key, _)| !object.get(key).is_given());
    if missing().next().is_none() {
        return put!(out, object);
    }
    put_open_without(out, object, &missing().map(|(key, _)| *key).collect::<Vec<_>>());
    missing().for_each(|(key, default)| put!(out, "\"", key, "\":", default, ","));
    close(out, b'}');
}

/// A setting with the members that the specification requires of its echo.
fn echo_of(key: &str, value: Value) -> Cow<'static, [u8]> {
    let mut buffer = Vec::with_capacity(value.raw().len() * 9 / 8);
    let out = &mut buffer;
    match key {
        "tool_choice" if value.get("type").string() == "allowed_tools" => {
            put_with_defaults(out, value, &[("mode", "\"auto\"")])
        }
        "reasoning" if value.is_object() => {
            put_with_defaults(out, value, &[("effort", "null"), ("summary", "null")])
        }
        "tools" if value.is_array() => {
            put_list(out, "[", value.items(), "]", |out, tool| match &*tool.get("type").string() {
                "function" => put_with_defaults(
                    out,
                    tool,
                    &[("description", "null"), ("parameters", "null"), ("strict", "false")],
                ),
                "mcp" => put_public_tool(out, tool),
                _ => put!(out, tool),
            })
        }
        "text" => {
            put!(out, r#"{"format":"#);
            match value.get("format").filled() {
                Some(wanted) if wanted.get("type").string() == "json_schema" => {
                    put_with_defaults(
                        out,
                        wanted,
                        &[("name", "\"response\""), ("description", "null"), ("strict", "false")],
                    );
                }
                Some(wanted) => put!(out, wanted),
                None => put!(out, r#"{"type":"text"}"#),
            }
            if !value.get("verbosity").text().is_empty() {
                put!(out, r#","verbosity":"#, value.get("verbosity"));
            }
            out.push(b'}');
        }
        _ => put!(out, value),
    }
    buffer.into()
}

/// One response object, and the events that the client has yet to get.
pub struct Envelope {
    pub trace_id: String,
    pub sequence: u64,
    pub status: Status,
    pub incomplete_reason: String,
    pub cause: Option<Vec<u8>>,
    pub failure: Option<ErrorObject>,
    pub meter: Meter,
    pub output_bytes: usize,
    /// The upstream's bytes that were not output, but may have been kept.
    pub other_bytes: usize,
    /// The calls or native items so far, some of which may wait to be announced.
    pub upstream_items: usize,
    /// What is kept of the request.
    pub request_bytes: usize,
    pub long_texts: LongTexts,
    pub output: Vec<Vec<u8>>,
    /// A native reply's items, for when it fails.
    pub native: Option<Box<NativeOutput>>,
    /// The request's own, once a native upstream's echo has taken their place.
    requested_tools: Option<Cow<'static, [u8]>>,
    /// The `tools` of the last response object that was adopted, as the upstream wrote them.
    adopted_tools: Vec<u8>,
    pub groups_deltas: bool,
    /// The output index and name of the group that ends `out`, if one does.
    group: Option<(usize, &'static str)>,
    leading_item_due: bool,
    pub stream: bool,
    out: Vec<u8>,
    completed_at: u64,
    head: Vec<u8>,
    echo: [Cow<'static, [u8]>; ECHO_DEFAULTS.len()],
    /// What a native upstream says beyond that.
    extras: Members<'static>,
}

impl Envelope {
    pub fn new(root: Value, model: &str, trace_id: &str, now: u64, plan: &Plan) -> Self {
        let mut head = Vec::with_capacity(256);
        put!(&mut head, r#"{"id":"resp_"#, trace_id, r#"","object":"response","created_at":"#, now);
        put!(
            &mut head,
            r#","model":"#,
            Quoted(model),
            r#","store":"#,
            plan.store,
            r#","background":"#,
            root.get("background").flag() == Some(true)
        );
        put!(&mut head, r#","previous_response_id":"#, root.get("previous_response_id"));
        if let Some(id) = conversation_id(root) {
            put!(&mut head, r#","conversation":{"id":"#, id, "}");
        }
        let output = if plan.leading_item.is_empty() {
            Vec::new()
        } else {
            vec![plan.leading_item.to_vec()]
        };
        let echo = ECHO_DEFAULTS.map(|(key, default)| {
            root.get(key).given().map_or(default.as_bytes().into(), |given| echo_of(key, given))
        });
        Self {
            trace_id: trace_id.into(),
            sequence: 0,
            status: Status::InProgress,
            incomplete_reason: String::new(),
            cause: None,
            failure: None,
            meter: Meter::default(),
            output_bytes: 0,
            other_bytes: 0,
            upstream_items: 0,
            request_bytes: echo.iter().map(|value| value.len()).sum(),
            long_texts: LongTexts::default(),
            native: None,
            requested_tools: None,
            adopted_tools: Vec::new(),
            groups_deltas: plan.groups_deltas && plan.stream,
            group: None,
            leading_item_due: !output.is_empty(),
            output,
            stream: plan.stream,
            out: Vec::new(),
            completed_at: 0,
            head,
            echo,
            extras: Members::default(),
        }
    }

    /// Takes over what a native upstream says of its own response, where the type is right.
    pub fn adopt(&mut self, response: Value) {
        for (key, value) in response.members().filter(|(key, _)| !GATEWAY_MEMBERS.contains(key)) {
            if key == "tools" {
                // The first and last events repeat them, and they are most of each.
                if value.raw() == self.adopted_tools {
                    continue;
                }
                value.raw().clone_into(&mut self.adopted_tools);
            }
            let coerced = match SHAPES.settings.properties.get(key) {
                Some(shape) => coerce(value, shape),
                None => value.given().map(Value::one_line),
            };
            match (ECHO_DEFAULTS.iter().position(|(known, _)| *known == key), coerced) {
                (Some(position), Some(coerced)) => {
                    let echo = match coerced {
                        Cow::Borrowed(_) => echo_of(key, value),
                        Cow::Owned(changed) => {
                            let Ok(changed) = Document::parse(changed) else { continue };
                            echo_of(key, changed.root())
                        }
                    };
                    let earlier = std::mem::replace(&mut self.echo[position], echo);
                    if position == TOOLS {
                        self.requested_tools.get_or_insert(earlier);
                    }
                }
                (None, Some(coerced)) => self.extras.set(key.to_owned(), coerced.into_owned()),
                (None, None) if !self.extras.0.contains_key(key) => {
                    self.extras.set(key.to_owned(), b"null")
                }
                _ => {}
            }
        }
    }

    /// The request's `tools`, whatever the upstream has echoed since.
    pub fn requested_tools(&self) -> &[u8] {
        let tools = self.requested_tools.as_ref().unwrap_or(&self.echo[TOOLS]);
        self.long_texts.pieces(tools).nth(1).unwrap_or(tools)
    }

    /// Whether a text of this size gets a placeholder.
    pub fn is_long(&self, size: usize) -> bool {
        self.long_texts.is_long(size, self.output_bytes + self.other_bytes)
    }

    /// Leaves a placeholder for the inside of a string or of a list, if that is long.
    pub fn shorten(&mut self, json: &mut Vec<u8>) {
        if self.is_long(json.len()) {
            self.long_texts.set_aside(json);
        }
    }

    /// Plain text as a JSON string, or its placeholder.
    pub fn shortened(&mut self, plain: &str) -> Text<'static> {
        let mut text = Text::plain(plain);
        self.shorten(text.to_mut());
        text
    }

    fn shorten_echo(&mut self) {
        for value in self.echo.iter_mut().chain(self.extras.0.values_mut()) {
            if self.long_texts.is_long(value.len(), self.request_bytes) {
                self.long_texts.set_aside(value.to_mut());
            }
        }
    }

    /// Frees the output and the long texts. A setting that had one is left at its default.
    pub fn discard(&mut self) {
        for ((_, default), value) in ECHO_DEFAULTS.iter().zip(&mut self.echo) {
            if value.starts_with(b"\0") {
                *value = default.as_bytes().into();
            }
        }
        (self.output, self.native, self.extras, self.long_texts) = Default::default();
        (self.requested_tools, self.adopted_tools, self.leading_item_due) = Default::default();
    }

    fn echo_size(&self) -> usize {
        self.echo.iter().map(|value| value.len()).sum::<usize>() + 1024
    }

    /// `kind` needs no escaping. `fields` writes members, each with a comma before it.
    #[inline]
    pub fn emit(&mut self, kind: &str, fields: impl FnOnce(&mut Vec<u8>)) {
        if self.stream {
            self.open();
            self.write(kind, |_, out| fields(out));
        }
    }

    /// Queues an event that holds the output item at `index`.
    pub fn emit_item(&mut self, kind: &str, index: usize) {
        if self.stream {
            self.open();
            self.write(kind, |this, out| {
                put!(out, r#","output_index":"#, index, r#","item":"#, this.output[index])
            });
        }
    }

    /// In place of a delta event, under `groups_deltas`. A long text takes several.
    pub fn emit_grouped(&mut self, kind: &'static str, index: usize, text: &Text) {
        text.pieces().for_each(|piece| self.extend_group(kind, index, &piece));
    }

    /// `emit_grouped` for plain text.
    pub fn emit_grouped_plain(&mut self, kind: &'static str, index: usize, mut text: &str) {
        while !text.is_empty() {
            let end = (PIECE..text.len()).find(|at| text.is_char_boundary(*at));
            let piece;
            (piece, text) = text.split_at(end.unwrap_or(text.len()));
            self.extend_group(kind, index, &Quoted(piece));
        }
    }

    fn extend_group(&mut self, kind: &'static str, index: usize, text: &impl Put) {
        const END: &str = "]}\n\n";
        if self.group == Some((index, kind)) && self.out.len() < MAX_GROUPED {
            self.out.truncate(self.out.len() - END.len());
            put!(&mut self.out, ",", *text, END);
        } else {
            self.emit(kind, |out| {
                put!(out, r#","output_index":"#, index, r#","deltas":["#, *text, "]")
            });
            self.group = Some((index, kind));
        }
    }

    fn open(&mut self) {
        if self.sequence == 0 && !self.groups_deltas {
            self.heartbeat();
        }
        if std::mem::take(&mut self.leading_item_due) {
            self.emit_item("response.output_item.added", 0);
            self.emit_item("response.output_item.done", 0);
        }
    }

    #[inline]
    fn write(&mut self, kind: &str, fields: impl FnOnce(&Self, &mut Vec<u8>)) {
        self.group = None;
        let mut out = std::mem::take(&mut self.out);
        out.reserve(256);
        put!(
            &mut out,
            "event: ",
            kind,
            "\ndata: {\"type\":\"",
            kind,
            r#"","sequence_number":"#,
            self.sequence
        );
        fields(self, &mut out);
        put!(&mut out, "}\n\n");
        self.out = out;
        self.sequence += 1;
    }

    fn write_response(&mut self, kind: &str, status: Status) {
        self.write(kind, |this, out| {
            put!(out, r#","response":"#);
            this.put_response(out, status);
        });
    }

    /// Removes and returns the queued events.
    pub fn take(&mut self) -> Vec<u8> {
        self.group = None;
        std::mem::take(&mut self.out)
    }

    /// Queues `response.in_progress`, after `response.created` if nothing was sent yet.
    pub fn heartbeat(&mut self) {
        self.shorten_echo();
        self.out.reserve(2 * self.echo_size());
        if self.sequence == 0 {
            self.write_response("response.created", Status::InProgress);
        }
        self.write_response("response.in_progress", Status::InProgress);
    }

    /// Sets the final status. A failed response keeps its unfinished items.
    pub fn finalize(&mut self, status: Status) {
        self.status = status;
        if let Some(mut native) = self.native.take_if(|_| status == Status::Failed) {
            native.show_unfinished(self);
            self.native = Some(native);
        }
        self.completed_at =
            SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_secs());
    }

    /// The terminal events of a stream, or the body of an unstreamed reply.
    pub fn end(&mut self) -> Vec<u8> {
        if !self.stream {
            return self.body();
        }
        let status = self.final_status();
        if let Some(failure) = &self.failure {
            // SDKs raise on the nested form, and type the flat one.
            let fields = json!(",", failure.members(), r#","error":"#, failure.object());
            self.emit("error", |out| put!(out, fields));
        }
        self.open();
        self.write_response(&format!("response.{}", status.name()), status);
        put!(&mut self.out, "data: [DONE]\n\n");
        self.take()
    }

    fn final_status(&mut self) -> Status {
        if self.status == Status::InProgress {
            self.finalize(Status::Completed); // a warm-up, which asks no upstream
        }
        self.shorten_echo();
        self.status
    }

    /// The response object.
    pub fn body(&mut self) -> Vec<u8> {
        let (status, mut out) = (self.final_status(), Vec::new());
        self.put_response(&mut out, status);
        out
    }

    fn put_response(&self, out: &mut Vec<u8>, status: Status) {
        let output = if status == Status::InProgress { &[] } else { &self.output[..] };
        out.reserve(self.echo_size() + output.iter().map(Vec::len).sum::<usize>());
        put!(out, self.head, r#","status":""#, status.name(), r#"","completed_at":"#);
        match status {
            Status::Completed => put!(out, self.completed_at, r#","incomplete_details":null"#),
            Status::Incomplete => put!(
                out,
                r#"null,"incomplete_details":{"reason":"#,
                Quoted(&self.incomplete_reason),
                "}"
            ),
            _ => put!(out, r#"null,"incomplete_details":null"#),
        }
        match &self.failure {
            Some(failure) if status == Status::Failed => {
                put!(out, r#","error":"#, failure.object())
            }
            _ => put!(out, r#","error":null"#),
        }
        put_list(out, r#","output":["#, output, r#"],"usage":"#, |out, item| put!(out, item));
        if status == Status::InProgress {
            put!(out, "null");
        } else {
            self.meter.put_for_client(out);
        }
        for ((key, _), value) in ECHO_DEFAULTS.iter().zip(&self.echo) {
            put!(out, ",\"", key, "\":", value);
        }
        out.push(b',');
        self.extras.put_inside(out);
        close(out, b'}');
    }
}
