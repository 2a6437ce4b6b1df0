//! A route as this engine holds it. `python/respgate/codec/dialect.py` defines the fields.

use std::collections::HashMap;
use std::sync::Arc;

use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::ending::Meaning;
use crate::text::Members;

/// (schema, must be enforced) to (rewritten schema, can be enforced).
pub type SchemaRepair<'a> = &'a (dyn Fn(&[u8], bool) -> (Vec<u8>, bool) + Sync);

/// A dialect that is ready for use. It is made once for each route.
pub struct Target {
    pub(crate) dialect: Dialect,
}

impl Target {
    pub fn new(dialect: &[u8]) -> serde_json::Result<Self> {
        Ok(Self { dialect: serde_json::from_slice(dialect)? })
    }
}

/// What the gateway decided about one attempt.
pub struct Plan<'a> {
    pub stream: bool,
    pub store: bool,
    pub leading_item: &'a [u8],
    pub groups_deltas: bool,
    pub checkpoint: bool,
    pub output_room: Option<u64>,
    pub repair: Option<SchemaRepair<'a>>,
}

/// The API that an upstream speaks. Match it without a wildcard arm.
#[derive(Deserialize, Clone, Copy)]
#[serde(rename_all = "lowercase")]
pub enum Protocol {
    Chat,
    Messages,
    Responses,
}

/// A route as the engines see it: the protocol, the model and their quirks.
#[derive(Deserialize)]
pub struct Dialect {
    pub protocol: Protocol,
    pub model: String,
    pub public_name: String,
    pub issuer: String,
    pub quirks: Quirks,
    pub efforts: HashMap<String, Effort>,
    pub default_max_tokens: Option<u64>,
    pub cache_ttls: Vec<String>,
    pub body: BodyOverrides,
    pub prompts: Prompts,
    pub vocabulary: Arc<Vocabulary>,
    pub traits: ProtocolTraits,
}

/// The protocol's row of the table in `python/respgate/protocols.py`.
#[derive(Deserialize)]
pub struct ProtocolTraits {
    pub requires_output_limit: bool,
    pub max_filename: Option<usize>,
    pub has_image_detail: bool,
    pub has_json_mode: bool,
    pub has_logprobs: bool,
    pub restricts_output_schema: bool,
    pub quotes_arguments: bool,
}

impl Dialect {
    /// Whether the upstream refuses this request field.
    pub fn rejects(&self, name: &str) -> bool {
        self.quirks.rejects.iter().any(|rejected| rejected == name)
    }

    /// Whether the model has a prompt cache with this lifetime.
    pub fn offers_ttl(&self, ttl: &str) -> bool {
        self.cache_ttls.iter().any(|offered| offered == ttl)
    }
}

/// Fields that override a request's own.
#[derive(Deserialize)]
pub struct BodyOverrides(IndexMap<String, Box<RawValue>>);

impl BodyOverrides {
    /// Sets the fields in a body, over any that it has.
    pub fn apply<'a>(&'a self, body: &mut Members<'a>) {
        for (key, value) in &self.0 {
            body.set(key, value.get().as_bytes());
        }
    }
}

/// How one value of `reasoning.effort` is spelled upstream.
#[derive(Deserialize)]
pub struct Effort {
    pub fields: BodyOverrides,
    pub level: String,
    pub budget: u64,
    pub thinks: bool,
    pub note: EffortChange,
    rejects: Vec<String>,
}

impl Effort {
    /// Whether the upstream refuses this request field at this effort.
    pub fn rejects(&self, name: &str) -> bool {
        self.rejects.iter().any(|rejected| rejected == name)
    }
}

/// The settings that the engines read. docs/providers.md explains each.
#[derive(Deserialize)]
pub struct Quirks {
    pub rejects: Vec<String>,
    pub passes: Vec<String>,
    pub max_tokens_field: String,
    pub max_tokens: u64,
    pub late_system: LateSystem,
    pub user_after_tool: bool,
    pub trailing_assistant: bool,
    pub call_ids: CallIds,
    pub strict_pairing: bool,
    pub named_choice: bool,
    pub forced_tools: Support,
    pub takes_tools: Support,
    pub strict_tools: u64,
    pub structured_output: StructuredOutput,
    pub reasoning_field: ReasoningField,
    pub reasoning_required: bool,
    pub missing_signature: String,
    pub bound_signatures: bool,
    pub think_tags: bool,
    pub text_only: bool,
    pub audio_prefix: String,
    pub file_part: FilePart,
    pub original_detail: bool,
    pub always_stream: bool,
    pub cache_breakpoints: bool,
    pub cache_control: bool,
    pub fetches: Vec<UrlMedia>,
}

/// What became of the effort that the client asked for.
#[derive(Deserialize, PartialEq, Clone, Copy)]
#[serde(rename_all = "snake_case")]
pub enum EffortChange {
    #[serde(rename = "")]
    Kept,
    Dropped,
    Clamped,
}

/// The role of a system message that follows other messages.
#[derive(Deserialize, PartialEq, Clone, Copy)]
#[serde(rename_all = "snake_case")]
pub enum LateSystem {
    System,
    User,
}

/// The call ids that the upstream takes.
#[derive(Deserialize, PartialEq, Clone, Copy)]
#[serde(rename_all = "snake_case")]
pub enum CallIds {
    Any,
    Short,
    Nine,
    Plain,
}

/// Whether the model takes a feature, such as a forced tool.
#[derive(Deserialize, PartialEq, Clone, Copy)]
#[serde(rename_all = "snake_case")]
pub enum Support {
    Yes,
    No,
    WithoutThinking,
}

/// The type of the Chat part that carries a document.
#[derive(Deserialize, PartialEq, Clone, Copy)]
#[serde(rename_all = "snake_case")]
pub enum FilePart {
    File,
    ImageUrl,
    DocumentUrl,
}

/// The strongest way to ask the upstream for JSON.
#[derive(Deserialize, PartialEq, Clone, Copy)]
#[serde(rename_all = "snake_case")]
pub enum StructuredOutput {
    JsonSchema,
    JsonObject,
    Prompt,
}

/// The member in which earlier reasoning goes back on Chat.
#[derive(Deserialize, PartialEq, Clone, Copy)]
#[serde(rename_all = "snake_case")]
pub enum ReasoningField {
    Auto,
    Reasoning,
    ReasoningContent,
    None,
}

/// A kind of attachment that the upstream may fetch from a URL.
#[derive(Deserialize, PartialEq, Clone, Copy)]
#[serde(rename_all = "snake_case")]
pub enum UrlMedia {
    Image,
    Pdf,
    Video,
}

/// Text that the gateway adds to prompts, from `codec/prompts.py`.
#[derive(Deserialize)]
pub struct Prompts {
    pub summarise: String,
    pub summary_intro: String,
    pub aborted: String,
    pub stray_result: String,
    pub system_open: String,
    pub system_close: String,
    pub agent_message: String,
    pub media_follows: String,
    pub media_intro: String,
    pub media_omitted: String,
    pub acknowledge: String,
    pub continuation: String,
    pub json_prompt: String,
    pub schema_prompt: String,
    pub must_call: String,
    pub must_call_named: String,
    pub custom_input: String,
    pub custom_grammar: String,
    pub tools_loaded: String,
    pub skills: String,
    pub stderr: String,
    pub exit_code: String,
    pub timed_out: String,
    pub patch_applied: String,
    pub tool_failed: String,
}

/// A tool that the API defines and the client runs, from `codec/built_in_tools.py`.
#[derive(Deserialize)]
pub struct BuiltInTool {
    pub id_prefix: String,
    pub member: String,
    pub description: String,
    pub parameters: String,
}

/// The names that the engine recognises, from `codec/vocabulary.py`.
#[derive(Deserialize)]
pub struct Vocabulary {
    pub finish_reasons: HashMap<String, Meaning>,
    pub chat_members: Vec<String>,
    pub chat_media: Vec<String>,
    pub built_in_tools: HashMap<String, Arc<BuiltInTool>>,
    pub hosted_tools: Vec<String>,
    pub hosted_items: Vec<String>,
    pub translated: IndexMap<String, Vec<String>>,
}
