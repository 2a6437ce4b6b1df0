//! A request's top level: validation, and what the gateway needs to know before it routes.

use std::borrow::Cow;
use std::ops::Range;

use bytes::Bytes;

use crate::fields::{
    FieldType, FieldTypes, Result, check_shape, for_each_item, refuse, required, unsupported,
};
use crate::json::{replace_lone_surrogates, unescaped_size};
use crate::limits::{MAX_FIELDS, check_name};
use crate::seal::{CHECKPOINT, TOOL_RESULT};
use crate::tape::{Document, Invalid, Value};
use crate::text::{close, put_open_without};

const NAMES: [&str; 4] = ["model", "type", "previous_response_id", "service_tier"];
const MEDIA_FIELDS: [&str; 4] = ["image_url", "file_data", "audio_url", "video_url"];
const CACHE_FIELDS: [&str; 3] =
    ["cache_control", "prompt_cache_options", "prompt_cache_breakpoint"];
/// An attachment costs about 1,000 tokens, whatever its size.
const MEDIA_BYTES: usize = 4000;
const PDF_STARTS: [&[u8]; 2] =
    [b"data:application/pdf;base64,JVBER", br"data:application\/pdf;base64,JVBER"];
const OPENING_CHARS: usize = 4096;

pub const REASONING: FieldType = FieldType::Nested(&[
    ("effort", FieldType::String),
    ("summary", FieldType::String),
    ("context", FieldType::String),
]);
pub const TEXT: FieldType =
    FieldType::Nested(&[("format", FieldType::Object), ("verbosity", FieldType::String)]);

const FIELDS: FieldTypes = &[
    ("model", FieldType::String),
    ("input", FieldType::StringOrArray),
    ("instructions", FieldType::String),
    ("previous_response_id", FieldType::String),
    ("prompt_cache_key", FieldType::String),
    ("prompt_cache_retention", FieldType::String),
    ("safety_identifier", FieldType::String),
    ("service_tier", FieldType::String),
    ("truncation", FieldType::String),
    ("user", FieldType::String),
    ("background", FieldType::Boolean),
    ("generate", FieldType::Boolean),
    ("parallel_tool_calls", FieldType::Boolean),
    ("store", FieldType::Boolean),
    ("stream", FieldType::Boolean),
    ("max_output_tokens", FieldType::Number),
    ("max_tool_calls", FieldType::Integer),
    ("top_logprobs", FieldType::Integer),
    ("frequency_penalty", FieldType::Number),
    ("presence_penalty", FieldType::Number),
    ("temperature", FieldType::Number),
    ("top_p", FieldType::Number),
    ("context_management", FieldType::Array),
    ("include", FieldType::Array),
    ("tools", FieldType::Array),
    ("tool_choice", FieldType::StringOrObject),
    ("conversation", FieldType::StringOrObject),
    ("metadata", FieldType::Object),
    ("reasoning", REASONING),
    ("text", TEXT),
];
const MANAGEMENT: FieldTypes =
    &[("type", FieldType::String), ("compact_threshold", FieldType::Integer)];

/// A validated request body. `codec/interface.py` describes its members.
pub struct Request {
    document: Document<Bytes>,
    /// The items that a string `input` stands for.
    wrapped: Option<Document>,
    references: Vec<Range<usize>>,
    size: usize,
    has_input_tools: bool,
    pub(crate) had_lone_surrogates: bool,
    pub compacts: bool,
    pub has_checkpoint: bool,
    pub hosted: Vec<String>,
    pub has_files: bool,
    pub compact_threshold: Option<u64>,
    pub cache_ttl: &'static str,
    pub estimate: usize,
}

fn decode(body: Bytes, most_values: usize) -> Result<(Document<Bytes>, bool)> {
    let parse = |text| Document::parse_at_most(text, most_values);
    let parsed = match parse(body.clone()) {
        Err(Invalid::Syntax(_)) => parse(replace_lone_surrogates(&body, &mut Vec::new()).into())
            .map(|repaired| (repaired, true)),
        other => other.map(|document| (document, false)),
    };
    let (code, problem) = match parsed {
        Ok((document, _)) if document.root().members().nth(MAX_FIELDS).is_some() => {
            ("too_many_fields", format!("has more than {MAX_FIELDS} top-level fields"))
        }
        Ok(parsed) => return Ok(parsed),
        Err(Invalid::TooManyValues) => {
            ("too_many_values", format!("holds more than {most_values} JSON values"))
        }
        Err(Invalid::Encoding) => ("invalid_json", "is not valid UTF-8".into()),
        Err(Invalid::TooDeep) => ("invalid_json", "nests deeper than 128 levels".into()),
        Err(Invalid::Syntax(detail)) => ("invalid_json", format!("is not valid JSON: {detail}")),
    };
    refuse(code, "", problem)
}

fn positive(object: Value, key: &str) -> Result<Option<u64>> {
    match object.get(key).number() {
        Some(number) if number.fract() != 0.0 || !(1.0..=f64::from(u32::MAX)).contains(&number) => {
            unsupported(key, "must be a whole number from 1 to 4294967295")
        }
        number => Ok(number.map(|whole| whole as u64)),
    }
}

/// Whether the item only names a stored one.
pub fn is_reference(item: Value, kind: &str) -> bool {
    let has = |key| !item.get(key).text().is_empty();
    kind == "item_reference" || kind.is_empty() && !has("role") && has("id")
}

fn note_ttl(holder: Value, longest: &mut &'static str) {
    for name in CACHE_FIELDS {
        match &*holder.get(name).get("ttl").string() {
            "12h" => *longest = "12h",
            "1h" if longest.is_empty() => *longest = "1h",
            _ => {}
        }
    }
}

/// The tools that an input item declares.
fn for_each_tool_of(item: Value, mut visit: impl FnMut(Value)) {
    match &*item.get("type").name() {
        b"additional_tools" | b"tool_search_output" => item.get("tools").items().for_each(visit),
        b"configuration_update" => {
            let update = item.get("tools");
            let entries = update.get("replace").items().chain(update.get("add").items());
            entries.for_each(|entry| visit(entry.get("definition")));
        }
        _ => {}
    }
}

fn note_hosted(field: &str, kind: &str, hosted: &mut Vec<String>) {
    if let Some(family) = ["mcp", "web_search", "sealed"].iter().find(|it| kind.starts_with(*it)) {
        let name = format!("{field}.{family}");
        if !hosted.contains(&name) {
            hosted.push(name);
        }
    }
}

/// What stands for the id, if the request has a `conversation`.
pub(crate) fn conversation_id(root: Value) -> Option<Value> {
    root.get("conversation")
        .given()
        .map(|given| if given.is_object() { given.get("id") } else { given })
}

fn check(root: Value) -> Result {
    check_shape(root, FIELDS)?;
    required(root, "model")?;
    for (name, value) in NAMES.into_iter().zip(root.get_all(NAMES)) {
        check_name(&value.string(), name)?;
    }
    if root.get("prompt").is_given() {
        return refuse("unsupported_parameter", "prompt", "is not supported");
    }
    let continues = root.get("previous_response_id").is_given();
    if let Some(id) = conversation_id(root) {
        if continues {
            let problem = "cannot be used with 'previous_response_id'";
            return refuse("mutually_exclusive_parameters", "conversation", problem);
        }
        if id.text().is_empty() {
            return unsupported("conversation", "must be an id, or an object with an 'id'");
        }
        check_name(&id.string(), "conversation")?;
    } else if !continues && root.get("generate").flag() != Some(false) {
        required(root, "input")?;
    }
    positive(root, "max_output_tokens")?;
    let is_valid = |(key, value): (&str, Value)| {
        key.chars().count() <= 64 && value.is_string() && value.string().chars().count() <= 512
    };
    let metadata = root.get("metadata");
    if metadata.members().count() > 16 || !metadata.members().all(is_valid) {
        return unsupported("metadata", "takes 16 strings of 512 characters under keys of 64");
    }
    Ok(())
}

/// The top level of a request in another protocol, whose JSON is held to the same rules.
pub struct TopLevel {
    document: Document<Bytes>,
    was_repaired: bool,
}

impl TopLevel {
    /// Refuses what `Request::parse` would refuse as JSON.
    pub fn parse(body: Bytes, most_values: usize) -> Result<Self> {
        let (document, was_repaired) = decode(body, most_values)?;
        check_shape(document.root(), &[])?;
        Ok(Self { document, was_repaired })
    }

    /// The body, if it had to be repaired.
    pub fn repaired(&self) -> Option<&[u8]> {
        self.was_repaired.then(|| self.document.source())
    }

    /// Each member's name, and where its value is in the body, as repaired.
    pub fn members(&self) -> impl Iterator<Item = (&str, Range<usize>)> {
        self.document.root().members().map(|(name, value)| (name, value.span()))
    }

    /// How many JSON values the body has.
    pub fn values(&self) -> usize {
        self.document.values()
    }

    /// The size that token estimates go by.
    pub fn unescaped_size(&self) -> usize {
        unescaped_size(self.document.source())
    }
}

impl Request {
    /// Validates the top level. Input items are checked when they are converted.
    pub fn parse(body: Bytes, most_values: usize) -> Result<Self> {
        let (document, had_lone_surrogates) = decode(body.clone(), most_values)?;
        let root = document.root();
        check(root)?;
        let mut compact_threshold = None;
        for_each_item(root.get("context_management"), "context_management", |entry| {
            check_shape(entry, MANAGEMENT)?;
            if entry.get("type").string() != "compaction" {
                return unsupported("type", "must be 'compaction'");
            }
            compact_threshold = Some(positive(entry, "compact_threshold")?.unwrap_or(0));
            Ok(())
        })?;
        let input = root.get("input");
        let wrap = || Document::parse(json!(r#"[{"role":"user","content":"#, input, "}]")).ok();
        let wrapped = input.is_string().then(wrap).flatten();
        let mut request = Self {
            document,
            wrapped,
            references: Vec::new(),
            size: body.len(),
            has_input_tools: false,
            had_lone_surrogates,
            compacts: false,
            has_checkpoint: false,
            hosted: Vec::new(),
            has_files: false,
            compact_threshold,
            cache_ttl: "",
            estimate: 0,
        };
        request.scan(unescaped_size(&body));
        Ok(request)
    }

    /// Finds the references, and how far the body's size is from the prompt's.
    fn scan(&mut self, mut size: usize) {
        let root = self.document.root();
        note_ttl(root, &mut self.cache_ttl);
        for tool in root.get("tools").items() {
            note_hosted("tools", &tool.get("type").string(), &mut self.hosted);
        }
        for item in root.get("input").items() {
            let kind = item.get("type").string();
            let mut parts = Value::absent();
            match &*kind {
                "compaction_trigger" => self.compacts = true,
                "compaction" => {
                    self.has_checkpoint |=
                        item.get("encrypted_content").string().starts_with(CHECKPOINT)
                }
                "reasoning" | "web_search_call" => {
                    let sealed = item.get("encrypted_content").text();
                    if sealed.start(TOOL_RESULT.len()) == TOOL_RESULT {
                        note_hosted("input", "sealed", &mut self.hosted);
                    } else {
                        size -= sealed.decoded_len();
                        note_hosted("input", &kind, &mut self.hosted);
                    }
                }
                "function_call_output" | "custom_tool_call_output" => parts = item.get("output"),
                _ if is_reference(item, &kind) => self.references.push(item.span()),
                "additional_tools" | "tool_search_output" | "configuration_update" => {
                    self.has_input_tools = true;
                    for_each_tool_of(item, |tool| {
                        if tool.get("type").string() == "mcp" {
                            note_hosted("declared", "mcp", &mut self.hosted);
                        }
                    });
                }
                "" | "message" | "agent_message" => parts = item.get("content"),
                _ if kind.starts_with("mcp_") => note_hosted("input", &kind, &mut self.hosted),
                _ => {}
            }
            for part in parts.items() {
                note_ttl(part, &mut self.cache_ttl);
                self.has_files |= part.get("type").string() == "input_file";
                let data = part.get("file_data").text();
                let is_other_file =
                    !data.is_empty() && !PDF_STARTS.iter().any(|pdf| data.bytes().starts_with(pdf));
                if is_other_file
                    || ["file_id", "video_id"].iter().any(|key| !part.get(key).text().is_empty())
                {
                    self.references.push(part.span());
                }
                for media in MEDIA_FIELDS.map(|name| part.get(name).text()) {
                    if !media.is_empty() {
                        size = size + MEDIA_BYTES - media.decoded_len();
                    }
                }
            }
        }
        self.estimate = size / 4 + 1;
    }

    pub fn max_output_tokens(&self) -> Option<u64> {
        self.root().get("max_output_tokens").number().map(|limit| limit as u64)
    }

    pub(crate) fn root(&self) -> Value<'_> {
        self.document.root()
    }

    pub(crate) fn input(&self) -> Value<'_> {
        self.wrapped.as_ref().map_or_else(|| self.root().get("input"), Document::root)
    }

    /// The tools that input items declare, beside those in `tools`, as a JSON array.
    pub(crate) fn input_tools(&self) -> Vec<u8> {
        if !self.has_input_tools {
            return b"[]".into();
        }
        let mut out = vec![b'['];
        for item in self.input().items() {
            for_each_tool_of(item, |tool| put!(&mut out, tool.raw(), ","));
        }
        close(&mut out, b']');
        out
    }

    /// The body's length in bytes.
    pub fn size(&self) -> usize {
        self.size
    }

    /// How many JSON values the body has.
    pub fn values(&self) -> usize {
        self.document.values()
    }

    /// A top-level string, if it is given.
    pub fn string(&self, key: &str) -> Option<Cow<'_, str>> {
        self.root().get(key).given().map(Value::string)
    }

    /// The conversation's id, in whichever form it was given.
    pub fn conversation(&self) -> Option<Cow<'_, str>> {
        conversation_id(self.root()).map(Value::string)
    }

    /// A top-level boolean, if it is given.
    pub fn flag(&self, key: &str) -> Option<bool> {
        self.root().get(key).flag()
    }

    /// The `metadata` as JSON, unless it is empty.
    pub fn metadata(&self) -> Option<Cow<'_, [u8]>> {
        self.root().get("metadata").filled().map(Value::one_line)
    }

    /// The item references and file parts that the gateway must look at.
    pub fn references(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        self.references.iter().map(|span| &self.document.source()[span.clone()])
    }

    /// What stays the same over a conversation: its cache key, else its opening.
    pub fn affinity(&self) -> String {
        let key = self.root().get("prompt_cache_key").text();
        if !key.is_empty() {
            return key.start(OPENING_CHARS);
        }
        let first = self.input().items().find(|item| item.get("role").string() == "user");
        let content = first.map_or(Value::absent(), |item| item.get("content"));
        let texts = content.items().map(|part| part.get("text").text());
        let texts = std::iter::once(content.text()).chain(texts).filter(|text| !text.is_empty());
        let starts = texts.flat_map(|text| Vec::from_iter(text.start(OPENING_CHARS).chars()));
        starts.take(OPENING_CHARS).collect()
    }

    /// The input items joined by commas, each reference swapped for its replacement.
    pub fn items(&self, replacements: &[&[u8]]) -> Vec<u8> {
        let input = self.input();
        let (Some(first), Some(last)) = (input.items().next(), input.items().last()) else {
            return Vec::new();
        };
        let source = self.wrapped.as_ref().map_or(self.document.source(), Document::source);
        let (mut out, mut at) = (Vec::with_capacity(input.raw().len()), first.span().start);
        for (span, replacement) in self.references.iter().zip(replacements) {
            put!(&mut out, source[at..span.start], replacement);
            at = span.end;
        }
        put!(&mut out, source[at..last.span().end]);
        out
    }

    /// The body, with an empty `input`.
    pub fn without_input(&self) -> Vec<u8> {
        let mut body = Vec::new();
        put_open_without(&mut body, self.root(), &["input"]);
        put!(&mut body, r#""input":[]}"#);
        body
    }

    /// The same request with these input items, and with `members` for its other fields if given.
    pub fn with_items(&self, items: &[u8], most_values: usize, members: &[u8]) -> Result<Self> {
        let mut body = Vec::with_capacity(
            items.len()
                + members.len().max(self.size() - self.root().get("input").span().len())
                + 16,
        );
        if members.is_empty() {
            put_open_without(&mut body, self.root(), &["input"]);
        } else {
            put!(&mut body, "{", members);
        }
        put!(&mut body, r#""input":["#, items, "]}");
        let changed = Self::parse(body.into(), most_values)?;
        Ok(Self { had_lone_surrogates: self.had_lone_surrogates, ..changed })
    }
}
