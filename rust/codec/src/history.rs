//! Input items, repaired into turns that strict upstreams accept.
//!
//! A result is kept on its call, so writers put it right after the call wherever the client had it.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet, VecDeque};

use crate::built_ins::{fit, shell_result};
use crate::content::{Part, read_content};
use crate::dialect::{CallIds, Dialect, LateSystem};
use crate::fields::{
    FieldType, FieldTypes, Notes, Result, TYPED, check_shape, for_each_item, refuse, required,
    tool_family, unknown, unsupported, within_param,
};
use crate::request::{self, Request, is_reference};
use crate::seal::{CHECKPOINT, REASONING, SUMMARY, Sealer};
use crate::tape::{Document, Tape, Value};
use crate::text::{Compact, Quoted, Text};
use crate::tools::{ToolSet, digest, flat_name, is_safe, sanitise};

const MESSAGE: FieldTypes = &[
    ("role", FieldType::String),
    ("author", FieldType::String),
    ("content", FieldType::StringOrArray),
];
const CALL: FieldTypes = &[
    ("call_id", FieldType::String),
    ("name", FieldType::String),
    ("namespace", FieldType::String),
    ("input", FieldType::String),
    ("arguments", FieldType::StringOrObject),
];
const RESULT: FieldTypes = &[
    ("call_id", FieldType::String),
    ("output", FieldType::StringOrArray),
    ("tools", FieldType::Array),
];
const UPDATE: FieldTypes =
    &[("reasoning", request::REASONING), ("text", request::TEXT), ("tools", FieldType::Object)];

/// An earlier tool call, with its result once that has been read.
pub struct HistoryCall<'a> {
    pub client_id: Cow<'a, str>,
    pub id: Cow<'a, str>,
    pub name: Cow<'a, str>,
    /// A JSON object as the protocol takes it: inside a string on Chat, bare on Messages.
    pub arguments: Cow<'a, [u8]>,
    pub result: Option<Vec<Part<'a>>>,
}

/// One piece of a turn.
pub enum Block<'a> {
    Part(Part<'a>),
    Call(HistoryCall<'a>),
    /// Opened reasoning.
    Reasoning(Document),
}

/// Who a turn is from.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    System,
    User,
    Assistant,
}

/// What one role contributes before the next: one upstream message.
pub struct Turn<'a> {
    pub role: Role,
    pub blocks: Vec<Block<'a>>,
    answered: bool,
}

impl<'a> Turn<'a> {
    pub fn new(role: Role, parts: impl IntoIterator<Item = Part<'a>>) -> Self {
        Self { role, blocks: parts.into_iter().map(Block::Part).collect(), answered: false }
    }

    /// Its text and attachments.
    pub fn parts(&self) -> impl Iterator<Item = &Part<'a>> + Clone {
        self.blocks
            .iter()
            .filter_map(|block| if let Block::Part(part) = block { Some(part) } else { None })
    }

    /// Its tool calls.
    pub fn calls(&self) -> impl Iterator<Item = &HistoryCall<'a>> {
        self.blocks
            .iter()
            .filter_map(|block| if let Block::Call(call) = block { Some(call) } else { None })
    }

    /// The payloads of its reasoning items.
    pub fn reasoning_blocks(&self) -> impl Iterator<Item = Value<'_>> {
        self.blocks.iter().filter_map(|block| {
            if let Block::Reasoning(opened) = block { Some(opened.root()) } else { None }
        })
    }
}

/// The sealed payload, or None unless this route's issuer made it.
pub fn open_reasoning(item: Value, dialect: &Dialect, sealer: &Sealer) -> Option<Document> {
    let payload = sealer.open(REASONING, &item.get("encrypted_content").string())?;
    (payload.root().get("issuer").string() == dialect.issuer).then_some(payload)
}

/// The prompt text of a `compaction` item. One that cannot be opened is refused.
pub fn open_summary(item: Value, dialect: &Dialect, sealer: &Sealer) -> Result<Text<'static>> {
    let token = item.get("encrypted_content").string();
    let Some(payload) = sealer.open(SUMMARY, &token).or_else(|| sealer.open(CHECKPOINT, &token))
    else {
        let problem = "was altered, or was not sealed by this gateway for this key";
        return refuse("invalid_encrypted_content", "encrypted_content", problem);
    };
    Ok(Text::plain(&dialect.prompts.summary_intro).then(&payload.root().get("text").text()))
}

/// The conversation, its tools and its latest settings. Every call has a result.
pub struct History<'a> {
    pub system: Vec<Part<'a>>,
    pub turns: Vec<Turn<'a>>,
    pub effort: Value<'a>,
    pub format: Value<'a>,
    pub tools: ToolSet<'a>,
}

/// Where a call is in the history.
#[derive(Clone, Copy, Default)]
struct CallPosition {
    turn: usize,
    block: usize,
}

/// The calls that share one client id.
#[derive(Default)]
pub struct Pairing<T> {
    pub waiting: VecDeque<T>,
    answered: Option<T>,
}

impl<T: Copy> Pairing<T> {
    /// The call that a result belongs to: the first that has none, else the last that got one.
    pub fn answer(&mut self) -> Option<T> {
        self.answered = self.waiting.pop_front().or(self.answered);
        self.answered
    }
}

/// The state that is needed only while the input is read.
struct HistoryReader<'a, 'n> {
    history: History<'a>,
    dialect: &'a Dialect,
    sealer: &'n Sealer,
    notes: &'n mut Notes,
    summaries: Vec<Turn<'a>>,
    pairings: HashMap<Cow<'a, str>, Pairing<CallPosition>>,
    ids: HashSet<Cow<'a, str>>,
    scratch: Tape,
}

impl<'a> History<'a> {
    /// Reads and repairs the request's input.
    pub fn read(
        request: &'a Request,
        dialect: &'a Dialect,
        sealer: &Sealer,
        notes: &mut Notes,
    ) -> Result<Self> {
        let root = request.root();
        let instructions = root.get("instructions").text();
        let mut history = Self {
            system: if instructions.is_empty() {
                Vec::new()
            } else {
                vec![Part::text(instructions)]
            },
            turns: Vec::new(),
            effort: root.get("reasoning").get("effort"),
            format: root.get("text").get("format"),
            tools: ToolSet::new(request, dialect),
        };
        history.tools.declare(root.get("tools"), "", notes)?;
        let mut reader = HistoryReader {
            history,
            dialect,
            sealer,
            notes,
            summaries: Vec::new(),
            pairings: HashMap::new(),
            ids: HashSet::new(),
            scratch: Tape::default(),
        };
        for_each_item(request.input(), "input", |item| reader.read(item))?;
        Ok(reader.finish(request.compacts))
    }
}

impl<'a> HistoryReader<'a, '_> {
    fn read(&mut self, item: Value<'a>) -> Result {
        check_shape(item, TYPED)?;
        let kind = item.get("type").string();
        if is_reference(item, &kind) {
            return unsupported("id", "refers to an item that is not stored");
        }
        let prompts = &self.dialect.prompts;
        let hosted = kind.starts_with("tool_search") && item.get("execution").string() == "server";
        match &*kind {
            "" if !item.get("type").is_given() => self.message(item, false)?,
            "message" | "agent_message" => self.message(item, kind == "agent_message")?,
            "function_call" | "custom_tool_call" | "tool_search_call" if !hosted => {
                self.call(item, &kind)?
            }
            "function_call_output" | "custom_tool_call_output" => {
                check_shape(item, RESULT)?;
                let parts = read_content(item, "output", self.dialect, self.notes)?;
                self.result(item.get("call_id"), parts);
            }
            "shell_call" | "local_shell_call" | "apply_patch_call" => {
                self.built_in_call(item, kind.trim_end_matches("_call"))?
            }
            "shell_call_output" | "local_shell_call_output" | "apply_patch_call_output" => {
                self.built_in_result(item, &kind)?
            }
            "tool_search_output" | "additional_tools" if !hosted => {
                check_shape(item, RESULT)?;
                let tools = &mut self.history.tools;
                let found = tools.declare(required(item, "tools")?, "", self.notes)?;
                if kind == "tool_search_output" {
                    let names: Vec<_> = found.into_iter().map(|index| tools.name(index)).collect();
                    let names = if names.is_empty() { "none".into() } else { names.join(", ") };
                    self.result(
                        item.get("call_id"),
                        vec![Part::plain(&format!("{}{names}", prompts.tools_loaded))],
                    );
                }
            }
            "reasoning" => match open_reasoning(item, self.dialect, self.sealer) {
                Some(payload) => self.assistant().push(Block::Reasoning(payload)),
                None => self.notes.drop("input.reasoning"),
            },
            "compaction" => {
                let summary = open_summary(item, self.dialect, self.sealer)?;
                self.summaries.push(Turn::new(Role::User, [Part::text(summary)]));
            }
            "configuration_update" => self.update(item)?,
            "compaction_trigger" => {}
            other => match tool_family(other, &self.dialect.vocabulary.hosted_items) {
                Some(name) => self.notes.drop(&format!("input.{name}")),
                None => return unknown("type", other),
            },
        }
        Ok(())
    }

    fn assistant(&mut self) -> &mut Vec<Block<'a>> {
        let turns = &mut self.history.turns;
        if turns.last().is_none_or(|last| last.role != Role::Assistant || last.answered) {
            turns.push(Turn::new(Role::Assistant, []));
        }
        &mut turns.last_mut().expect("just pushed").blocks
    }

    fn message(&mut self, item: Value<'a>, from_agent: bool) -> Result {
        check_shape(item, MESSAGE)?;
        let prompts = &self.dialect.prompts;
        let role = if from_agent { "user".into() } else { required(item, "role")?.string() };
        let mut parts = read_content(item, "content", self.dialect, self.notes)?;
        let only_text = parts.iter().all(Part::is_text);
        if from_agent {
            parts.insert(
                0,
                Part::plain(&format!("{}{}:", prompts.agent_message, item.get("author").string())),
            );
        }
        let History { system, turns, .. } = &mut self.history;
        if role == "assistant" {
            if !only_text {
                return unsupported("content", "of an assistant message must be text");
            }
            for part in parts.into_iter().filter(|part| !part.is_blank()) {
                self.assistant().push(Block::Part(part));
            }
        } else if role != "system" && role != "developer" {
            turns.push(Turn::new(Role::User, parts));
        } else if only_text && turns.is_empty() {
            system.extend(parts.into_iter().filter(|part| !part.is_blank()));
        } else if only_text && self.dialect.quirks.late_system == LateSystem::System {
            turns.push(Turn::new(Role::System, parts));
        } else {
            for part in parts.iter_mut().filter(|part| part.is_text()) {
                part.body = Text::plain(&prompts.system_open)
                    .then(&part.body)
                    .then(&Text::plain(&prompts.system_close));
            }
            turns.push(Turn::new(Role::User, parts));
        }
        Ok(())
    }

    fn call(&mut self, item: Value<'a>, kind: &str) -> Result {
        check_shape(item, CALL)?;
        let client_id = required(item, "call_id")?.string();
        let name = if kind == "tool_search_call" {
            "tool_search".into()
        } else {
            required(item, "name")?.string()
        };
        let arguments = self.arguments(item, kind);
        self.add_call(client_id, flat_name(&item.get("namespace").string(), name), arguments);
        Ok(())
    }

    fn built_in_call(&mut self, item: Value<'a>, tool: &str) -> Result {
        check_shape(item, RESULT)?;
        let client_id = required(item, "call_id")?.string();
        let member = &self.dialect.vocabulary.built_in_tools[tool].member;
        let given = required(item, member)?;
        within_param(member, check_shape(given, &[]))?;
        // Clients add nulls and reorder members, which would change the cached prompt.
        let object = fit(tool, given).unwrap_or_else(|_| json!(Compact(given)));
        let arguments = self.spelled(String::from_utf8(object).expect("the source was UTF-8"));
        self.add_call(client_id, self.history.tools.built_in_name(tool), arguments);
        Ok(())
    }

    fn built_in_result(&mut self, item: Value<'a>, kind: &str) -> Result {
        check_shape(item, RESULT)?;
        let (output, prompts) = (item.get("output"), &self.dialect.prompts);
        let is_patch = kind == "apply_patch_call_output";
        let mut parts = if is_patch && !output.is_filled() {
            Vec::new()
        } else if kind == "shell_call_output" && output.is_array() {
            vec![Part::plain(&shell_result(output, prompts)?)]
        } else {
            read_content(item, "output", self.dialect, self.notes)?
        };
        if is_patch && item.get("status").string() == "failed" {
            parts.insert(0, Part::plain(&prompts.tool_failed));
        } else if is_patch && !output.is_filled() {
            parts.push(Part::plain(&prompts.patch_applied));
        }
        // The API's `local_shell_call_output` has the call's id in `id`.
        self.result(
            item.get(if item.get("call_id").is_filled() { "call_id" } else { "id" }),
            parts,
        );
        Ok(())
    }

    fn add_call(&mut self, client_id: Cow<'a, str>, name: Cow<'a, str>, arguments: Cow<'a, [u8]>) {
        let call = HistoryCall {
            arguments,
            id: self.upstream_id(&client_id),
            name,
            client_id: client_id.clone(),
            result: None,
        };
        let blocks = self.assistant();
        blocks.push(Block::Call(call));
        let block = blocks.len() - 1;
        let turn = self.history.turns.len() - 1;
        let waiting = &mut self.pairings.entry(client_id).or_default().waiting;
        if waiting.front().is_some_and(|earlier| earlier.turn != turn) {
            waiting.clear(); // the id was reused, so the earlier call never got its result
        }
        waiting.push_back(CallPosition { turn, block });
    }

    fn arguments(&mut self, item: Value<'a>, kind: &str) -> Cow<'a, [u8]> {
        let (given, as_string) = (item.get("arguments"), self.dialect.traits.quotes_arguments);
        let object = if kind == "custom_tool_call" {
            let input = item.get("input").string();
            String::from_utf8(json!(r#"{"input":"#, Quoted(&input), "}"))
                .expect("the source was UTF-8")
        } else if given.is_object() {
            Compact(given).string()
        } else {
            let text = given.string();
            if self.scratch.is_object(text.as_bytes()) {
                return if as_string {
                    given.raw().into()
                } else {
                    text.into_owned().into_bytes().into()
                };
            }
            if !text.is_empty() {
                self.notes.repair("bad_arguments");
            }
            "{}".into()
        };
        self.spelled(object)
    }

    /// A JSON object as the protocol takes a call's arguments.
    fn spelled(&self, object: String) -> Cow<'a, [u8]> {
        let as_string = self.dialect.traits.quotes_arguments;
        if as_string { json!(Quoted(&object)).into() } else { object.into_bytes().into() }
    }

    fn upstream_id(&mut self, given: &Cow<'a, str>) -> Cow<'a, str> {
        let style = self.dialect.quirks.call_ids;
        let is_valid = match style {
            CallIds::Short => given.len() <= 40,
            CallIds::Nine => {
                given.len() == 9 && given.bytes().all(|byte| byte.is_ascii_alphanumeric())
            }
            CallIds::Plain => given.len() <= 64 && given.chars().all(is_safe),
            CallIds::Any => true,
        };
        if is_valid && !given.is_empty() && self.ids.insert(given.clone()) {
            return given.clone();
        }
        self.notes.repair("call_id");
        let hashed = &digest(&format!("{given}#{}", self.ids.len()))[..9];
        let upstream_id = if style == CallIds::Nine {
            hashed.into()
        } else {
            format!("{}_{hashed}", sanitise(given, 24))
        };
        self.ids.insert(upstream_id.clone().into());
        upstream_id.into()
    }

    fn result(&mut self, call_id: Value<'a>, mut parts: Vec<Part<'a>>) {
        let location = self.pairings.get_mut(&call_id.string()).and_then(Pairing::answer);
        let Some(CallPosition { turn, block }) = location else {
            self.notes.repair("stray_result");
            parts.insert(0, Part::plain(&self.dialect.prompts.stray_result));
            return self.history.turns.push(Turn::new(Role::User, parts));
        };
        let turn = &mut self.history.turns[turn];
        turn.answered = true;
        match &mut turn.blocks[block] {
            Block::Call(HistoryCall { result: Some(earlier), .. }) => earlier.extend(parts),
            Block::Call(call) => call.result = Some(parts),
            _ => unreachable!("a place always holds a call"),
        }
    }

    fn update(&mut self, item: Value<'a>) -> Result {
        check_shape(item, UPDATE)?;
        let history = &mut self.history;
        history.effort = item.get("reasoning").get("effort").given().unwrap_or(history.effort);
        history.format = item.get("text").get("format").given().unwrap_or(history.format);
        match item.get("tools").given() {
            Some(update) => within_param("tools", history.tools.update(update, self.notes)),
            None => Ok(()),
        }
    }

    fn finish(self, compacts: bool) -> History<'a> {
        let (mut history, prompts) = (self.history, &self.dialect.prompts);
        history.turns.retain_mut(|turn| {
            if turn.role == Role::Assistant && turn.reasoning_blocks().count() == turn.blocks.len()
            {
                self.notes.drop("input.reasoning"); // no upstream takes reasoning on its own
                return false;
            }
            for block in &mut turn.blocks {
                if let Block::Call(HistoryCall { result: missing @ None, .. }) = block {
                    self.notes.repair("missing_result");
                    *missing = Some(vec![Part::plain(&prompts.aborted)]);
                }
            }
            true
        });
        history.turns.splice(..0, self.summaries);
        if compacts {
            history.turns.push(Turn::new(Role::User, [Part::plain(&prompts.summarise)]));
        }
        history
    }
}
