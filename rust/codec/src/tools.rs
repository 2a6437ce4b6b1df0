//! Every client-run tool as a plain function, and the way back.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use aws_lc_rs::digest::SHA256;
use indexmap::IndexMap;

use crate::built_ins::describe_skills;
use crate::dialect::{BuiltInTool, Dialect, SchemaRepair};
use crate::fields::{
    FieldType, FieldTypes, Notes, Result, TYPED, check_shape, for_each_item, required, tool_family,
    unknown, unsupported, within_param,
};
use crate::limits::{MAX_TOOLS, check_name};
use crate::request::Request;
use crate::tape::{Document, Value};
use crate::text::Text;

const NAME_LIMIT: usize = 64;
/// Tools looked at; each selector may look at them all.
const MAX_SCANNED: usize = 2_000_000;
const NO_PARAMETERS: &[u8] = br#"{"type":"object","properties":{}}"#;
const CUSTOM_PARAMETERS: &[u8] = br#"{"type":"object","properties":{"input":{"type":"string"}},"required":["input"],"additionalProperties":false}"#;

const TOOL: FieldTypes = &[
    ("name", FieldType::String),
    ("description", FieldType::String),
    ("parameters", FieldType::Object),
    ("strict", FieldType::Boolean),
    ("format", FieldType::Object),
    ("tools", FieldType::Array),
];
const SELECTOR: FieldTypes = &[
    ("type", FieldType::String),
    ("name", FieldType::String),
    ("namespace", FieldType::String),
    ("mode", FieldType::String),
    ("tools", FieldType::Array),
];
const UPDATE: FieldTypes =
    &[("replace", FieldType::Array), ("remove", FieldType::Array), ("add", FieldType::Array)];

/// How the client declared a tool, and so the type of its call items.
#[derive(Clone, Copy, PartialEq)]
pub enum ToolType {
    Function,
    Custom,
    Search,
    BuiltIn,
}

/// A tool as the client knows it.
#[derive(Clone)]
pub struct ClientTool {
    pub kind: ToolType,
    pub namespace: String,
    pub name: String,
    pub built_in: Option<Arc<BuiltInTool>>,
}

/// A tool as the upstream gets it: a function with a flat name.
pub struct Tool<'a> {
    client_tool: ClientTool,
    pub description: Text<'a>,
    pub parameters: Cow<'a, [u8]>,
    pub strict: bool,
    enabled: bool,
}

impl Tool<'_> {
    /// Writes the tool as Chat and Messages declare one. They differ only in `schema_key`.
    pub fn put_declaration(&self, out: &mut Vec<u8>, name: &str, schema_key: &str) {
        put!(out, r#"{"name":""#, name, "\"");
        if !self.description.is_empty() {
            put!(out, r#","description":"#, self.description);
        }
        put!(out, ",\"", schema_key, "\":", self.parameters);
        put!(out, if self.strict { r#","strict":true}"# } else { "}" });
    }
}

/// The mode of `tool_choice`.
#[derive(Clone, Copy, PartialEq)]
pub enum Choice {
    Auto,
    None,
    Required,
}

/// The first ten hex digits of the SHA-256.
pub fn digest(text: &str) -> String {
    let hash = aws_lc_rs::digest::digest(&SHA256, text.as_bytes());
    format!(
        "{:010x}",
        hash.as_ref()[..5].iter().fold(0u64, |sum, byte| sum << 8 | u64::from(*byte))
    )
}

/// Whether every upstream takes this character in a name.
pub fn is_safe(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_' || character == '-'
}

/// Replaces each character that some upstream refuses in a name.
pub fn sanitise(text: &str, limit: usize) -> String {
    text.chars()
        .take(limit)
        .map(|character| if is_safe(character) { character } else { '_' })
        .collect()
}

/// "functions" is the API's name for no namespace.
fn scope(namespace: &str) -> &str {
    if namespace == "functions" { "" } else { namespace }
}

/// The name that the upstream sees: with its namespace, and hashed if it must change.
pub fn flat_name<'a>(namespace: &str, name: Cow<'a, str>) -> Cow<'a, str> {
    let joined =
        if scope(namespace).is_empty() { name } else { format!("{namespace}__{name}").into() };
    if (1..=NAME_LIMIT).contains(&joined.len()) && joined.chars().all(is_safe) {
        return joined;
    }
    format!("{}_{}", sanitise(&joined, NAME_LIMIT - 9), &digest(&joined)[..8]).into()
}

/// The names of the request's tools that are in no namespace, wherever it declares them.
fn own_names(request: &Request) -> HashSet<String> {
    let late = Document::parse(request.input_tools()).ok();
    let late = late.iter().flat_map(|tools| tools.root().items());
    let mut names = HashSet::new();
    for tool in request.root().get("tools").items().chain(late) {
        let name = tool.get("name").string();
        if scope(&name).is_empty() {
            names.extend(tool.get("tools").items().map(|inner| inner.get("name").string().into()));
        }
        if matches!(&*tool.get("type").string(), "function" | "custom") {
            names.insert(name.into());
        }
    }
    names
}

/// The tools of one request, and which of them the model may call.
pub struct ToolSet<'a> {
    dialect: &'a Dialect,
    request: &'a Request,
    own_names: OnceCell<HashSet<String>>,
    hosted: &'a str,
    namespace_description: Text<'a>,
    scanned: usize,
    pub declared: IndexMap<Cow<'a, str>, Tool<'a>>,
    pub choice: Choice,
    pub named: Option<usize>,
}

impl<'a> ToolSet<'a> {
    pub fn new(request: &'a Request, dialect: &'a Dialect) -> Self {
        Self {
            dialect,
            request,
            own_names: OnceCell::new(),
            hosted: "",
            namespace_description: Text::default(),
            scanned: 0,
            declared: IndexMap::new(),
            choice: Choice::Auto,
            named: None,
        }
    }

    /// The flat name of the tool at this index.
    pub fn name(&self, index: usize) -> &str {
        self.declared.get_index(index).map_or("", |(name, _)| name)
    }

    /// Returns the positions of the tools that `array` declares.
    pub fn declare(
        &mut self,
        array: Value<'a>,
        namespace: &str,
        notes: &mut Notes,
    ) -> Result<Vec<usize>> {
        let mut found = Vec::new();
        for_each_item(array, "tools", |wire| self.declare_one(wire, namespace, notes, &mut found))?;
        Ok(found)
    }

    fn declare_one(
        &mut self,
        wire: Value<'a>,
        namespace: &str,
        notes: &mut Notes,
        found: &mut Vec<usize>,
    ) -> Result {
        check_shape(wire, TYPED)?;
        let kind = required(wire, "type")?.string();
        if kind == "tool_search" && wire.get("execution").string() == "client" {
            check_shape(wire, TOOL)?;
            found.push(self.add(ToolType::Search, "", kind, wire)?);
            return Ok(());
        }
        if !matches!(&*kind, "function" | "custom" | "namespace") {
            if self.dialect.vocabulary.built_in_tools.contains_key(&*kind) {
                found.push(self.add(ToolType::BuiltIn, "", kind, wire)?);
                return Ok(());
            }
            let Some(hosted) = tool_family(&kind, &self.dialect.vocabulary.hosted_tools) else {
                return unknown("type", &kind);
            };
            self.hosted = hosted;
            notes.drop(&format!("tools.{hosted}"));
            return Ok(());
        }
        check_shape(wire, TOOL)?;
        let name = required(wire, "name")?.string();
        check_name(&name, "name")?;
        if kind == "namespace" {
            self.namespace_description = wire.get("description").text();
            found.extend(self.declare(required(wire, "tools")?, &name, notes)?);
            self.namespace_description = Text::default();
        } else {
            found.push(self.add(
                if kind == "custom" { ToolType::Custom } else { ToolType::Function },
                namespace,
                name,
                wire,
            )?);
        }
        Ok(())
    }

    /// A built-in tool's flat name. It gives way to a tool of the client's own.
    pub fn built_in_name(&self, kind: &str) -> Cow<'a, str> {
        let is_taken = self.own_names.get_or_init(|| own_names(self.request)).contains(kind);
        if is_taken { format!("builtin__{kind}") } else { kind.into() }.into()
    }

    fn add(
        &mut self,
        kind: ToolType,
        namespace: &str,
        name: Cow<'a, str>,
        wire: Value<'a>,
    ) -> Result<usize> {
        let dialect = self.dialect;
        let built_in =
            (kind == ToolType::BuiltIn).then(|| &dialect.vocabulary.built_in_tools[&*name]);
        let client_tool = ClientTool {
            kind,
            namespace: namespace.into(),
            name: name.to_string(),
            built_in: built_in.cloned(),
        };
        let (flat, description, mut parameters, strict) = match built_in {
            Some(tool) => (
                self.built_in_name(&name),
                Text::plain(
                    &(tool.description.clone() + &describe_skills(wire, &dialect.prompts)?),
                ),
                tool.parameters.as_bytes(),
                false,
            ),
            None => (
                flat_name(namespace, name),
                wire.get("description").text(),
                wire.get("parameters").filled().map_or(NO_PARAMETERS, Value::raw),
                wire.get("strict").flag() == Some(true),
            ),
        };
        if let Some(Tool { client_tool: known, .. }) = self.declared.get(&flat)
            && (scope(&known.namespace), &known.name) != (scope(namespace), &client_tool.name)
        {
            return unsupported("name", format!("collides with another tool as '{flat}'"));
        }
        let paragraphs = |first: Text<'a>, second: Text<'a>| {
            if first.is_empty() || second.is_empty() {
                return first.or(second);
            }
            first.then(&Text::escaped(br"\n\n")).then(&second)
        };
        // A namespace's description is said once, on its first tool.
        let mut description =
            paragraphs(std::mem::take(&mut self.namespace_description), description);
        if kind == ToolType::Custom {
            let (mut usage, grammar) = (
                Text::plain(&self.dialect.prompts.custom_input),
                wire.get("format").get("definition").text(),
            );
            if !grammar.is_empty() {
                usage =
                    usage.then(&Text::plain(&self.dialect.prompts.custom_grammar)).then(&grammar);
            }
            (description, parameters) = (paragraphs(description, usage), CUSTOM_PARAMETERS);
        }
        let tool =
            Tool { client_tool, description, parameters: parameters.into(), strict, enabled: true };
        let (index, _) = self.declared.insert_full(flat, tool);
        if self.declared.len() > MAX_TOOLS {
            let problem = format!("is one more than the {MAX_TOOLS} tools that a request may have");
            return unsupported("", problem);
        }
        Ok(index)
    }

    /// Applies the `tools` of a `configuration_update`.
    pub fn update(&mut self, update: Value<'a>, notes: &mut Notes) -> Result {
        check_shape(update, UPDATE)?;
        if update.get("replace").is_given() {
            self.scan(|_| false)?;
            self.narrow(&[]);
        }
        for (key, enabled) in [("replace", true), ("remove", false), ("add", true)] {
            for_each_item(update.get(key), key, |entry| {
                let mut found = Vec::new();
                match entry.get("definition").filled() {
                    Some(wire) => {
                        within_param("definition", self.declare_one(wire, "", notes, &mut found))?
                    }
                    None => {
                        found = self.select(entry.get("reference").filled().unwrap_or(entry))?
                    }
                }
                found.into_iter().for_each(|index| self.declared[index].enabled = enabled);
                Ok(())
            })?;
        }
        Ok(())
    }

    fn scan(&mut self, test: impl Fn(&ClientTool) -> bool) -> Result<Vec<usize>> {
        self.scanned += self.declared.len();
        if self.scanned > MAX_SCANNED {
            return unsupported("", "is one selection too many among this many tools");
        }
        Ok((0..self.declared.len())
            .filter(|index| test(&self.declared[*index].client_tool))
            .collect())
    }

    /// The declared tools that a selector means; none for a hosted tool.
    fn select(&mut self, selector: Value) -> Result<Vec<usize>> {
        check_shape(selector, SELECTOR)?;
        let kind = required(selector, "type")?.string();
        if kind == "tool_search" {
            return Ok(self.declared.get_index_of(&*kind).into_iter().collect());
        }
        if self.dialect.vocabulary.built_in_tools.contains_key(&*kind) {
            return match self.declared.get_index_of(&*self.built_in_name(&kind)) {
                Some(index) => Ok(vec![index]),
                None => unsupported("type", "names no declared tool"),
            };
        }
        if !matches!(&*kind, "function" | "custom" | "namespace") {
            return tool_family(&kind, &self.dialect.vocabulary.hosted_tools)
                .map_or_else(|| unknown("type", &kind), |_| Ok(Vec::new()));
        }
        let (name, namespace) =
            (required(selector, "name")?.string(), selector.get("namespace").string());
        let found: Vec<usize> = if kind == "namespace" {
            self.scan(|client_tool| client_tool.namespace == name)?
        } else if let Some(index) =
            self.declared.get_index_of(&*flat_name(&namespace, name.clone()))
        {
            vec![index]
        } else {
            self.scan(|client_tool| client_tool.name == name && namespace.is_empty())?
        };
        if found.is_empty() { unsupported("name", "names no declared tool") } else { Ok(found) }
    }

    /// Applies `tool_choice`, and refuses one that the model cannot meet.
    pub fn choose(&mut self, choice: Value) -> Result {
        if choice.is_object() {
            within_param("tool_choice", self.choose_among(choice))?;
        } else if choice.is_given() {
            self.set_mode(&choice.string(), "tool_choice")?;
        }
        if !self.hosted.is_empty() && self.declared.is_empty() {
            return unsupported(
                "tools",
                format!("holds only '{}', which this model cannot run", self.hosted),
            );
        }
        if self.choice == Choice::Required && !self.any_enabled() {
            return unsupported("tool_choice", "forces a tool that this model cannot run");
        }
        Ok(())
    }

    fn set_mode(&mut self, mode: &str, param: &str) -> Result {
        self.choice = match mode {
            "auto" => Choice::Auto,
            "none" => Choice::None,
            "required" => Choice::Required,
            other => return unknown(param, other),
        };
        Ok(())
    }

    fn choose_among(&mut self, choice: Value) -> Result {
        check_shape(choice, SELECTOR)?;
        let mut allowed = Vec::new();
        if choice.get("type").string() == "allowed_tools" {
            let mode = choice.get("mode").string();
            self.set_mode(if mode.is_empty() { "auto" } else { &mode }, "mode")?;
            for_each_item(required(choice, "tools")?, "tools", |one| {
                self.select(one).map(|found| allowed.extend(found))
            })?;
        } else {
            self.choice = Choice::Required;
            allowed = self.select(choice)?;
            if let [only] = allowed[..]
                && self.declared[only].enabled
            {
                self.named = Some(only);
                return Ok(());
            }
        }
        self.narrow(&allowed);
        Ok(())
    }

    /// Disables every tool but these.
    pub fn narrow(&mut self, allowed: &[usize]) {
        let mut is_allowed = vec![false; self.declared.len()];
        allowed.iter().for_each(|index| is_allowed[*index] = true);
        for (tool, is_allowed) in self.declared.values_mut().zip(is_allowed) {
            tool.enabled &= is_allowed;
        }
    }

    /// The tools to send, in the order in which they were declared.
    pub fn enabled(&self) -> impl Iterator<Item = (&str, &Tool<'a>)> {
        self.declared.iter().filter(|(_, tool)| tool.enabled).map(|(name, tool)| (&**name, tool))
    }

    /// Whether there is a tool to send.
    pub fn any_enabled(&self) -> bool {
        self.enabled().next().is_some()
    }

    /// Rewrites schemas, and gives up `strict` where the upstream cannot enforce it.
    pub fn repair_schemas(&mut self, repair: Option<SchemaRepair>, notes: &mut Notes) {
        let mut strict_left = self.dialect.quirks.strict_tools;
        for tool in self.declared.values_mut().filter(|tool| tool.enabled) {
            let mut strict = tool.strict && strict_left > 0;
            if let Some(repair) = repair {
                let repaired = repair(&tool.parameters, strict);
                (tool.parameters, strict) = (repaired.0.into(), repaired.1);
            }
            if tool.strict && !strict {
                notes.drop("tools.strict");
            }
            tool.strict = strict;
            strict_left -= u64::from(strict);
        }
    }

    /// Every declared tool by its flat name, to map calls back.
    pub fn client_tools(self) -> BTreeMap<String, ClientTool> {
        self.declared
            .into_iter()
            .map(|(name, tool)| (name.into_owned(), tool.client_tool))
            .collect()
    }
}
