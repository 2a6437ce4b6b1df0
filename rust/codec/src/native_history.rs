//! The items of a native request, with each call paired to one result.
//!
//! An upstream refuses the whole request for one unpaired item, and so every later request too.

use std::borrow::Cow;
use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};

use crate::dialect::{Dialect, Prompts};
use crate::fields::Notes;
use crate::history::Pairing;
use crate::shapes::members_of;
use crate::tape::{Tape, Value};
use crate::text::{Compact, Quoted, Text};
use crate::tools::digest;

const MAX_CALL_ID: usize = 64;

/// A member's new value, or `None` to remove it.
pub type Change = (&'static str, Option<Vec<u8>>);

/// The item with these changes. Without any it is not copied.
pub fn changed(item: Value<'_>, changes: Vec<Change>) -> Cow<'_, [u8]> {
    if changes.is_empty() {
        return item.raw().into();
    }
    let mut members = members_of(item);
    for (name, value) in changes {
        match value {
            Some(value) => members.set(name, value),
            None => drop(members.0.shift_remove(name)),
        }
    }
    json!(members).into()
}

/// A user's message that starts with this text. `parts` each have a comma before them.
pub fn user_message(text: &Text, parts: &[u8]) -> Vec<u8> {
    let opening = r#"{"type":"message","role":"user","content":[{"type":"input_text","text":"#;
    json!(opening, text, "}", parts, "]}")
}

/// A string as it is, nothing for null, and any other value as JSON.
pub fn as_text(value: Value<'_>) -> Cow<'_, str> {
    if value.is_string() || !value.is_given() {
        value.string()
    } else {
        Compact(value).string().into()
    }
}

/// A call in the history. Those that the model made together share a `batch`.
struct NativeCall<'a> {
    call_id: Cow<'a, str>,
    result_type: &'static str,
    batch: usize,
    /// Its result may come in any later turn.
    is_async: bool,
    answered: bool,
}

/// An item, and the results that go after it.
struct Row<'a> {
    item: Cow<'a, [u8]>,
    results: Vec<Cow<'a, [u8]>>,
}

/// Collects items in order, and repairs the pairs among them.
pub struct NativeHistory<'a> {
    prompts: &'a Prompts,
    strict: bool,
    rows: Vec<Row<'a>>,
    /// The row of each batch's last call.
    batch_ends: Vec<usize>,
    in_batch: bool,
    calls: Vec<NativeCall<'a>>,
    pairings: HashMap<Cow<'a, str>, Pairing<usize>>,
    scratch: Tape,
    built_in: HashSet<Cow<'a, str>>,
}

impl<'a> NativeHistory<'a> {
    pub fn new(dialect: &'a Dialect) -> Self {
        Self {
            prompts: &dialect.prompts,
            strict: dialect.quirks.strict_pairing,
            rows: Vec::new(),
            batch_ends: Vec::new(),
            in_batch: false,
            calls: Vec::new(),
            pairings: HashMap::new(),
            scratch: Tape::default(),
            built_in: HashSet::new(),
        }
    }

    /// The number of items so far.
    pub fn len(&self) -> usize {
        self.rows.len()
    }

    /// Adds anything but a call to a function or custom tool, or its result.
    pub fn add(&mut self, item: Cow<'a, [u8]>, from_model: bool) {
        self.in_batch &= from_model;
        self.rows.push(Row { item, results: Vec::new() });
    }

    /// Codex answers some built-in calls with a `function_call_output`.
    pub fn add_built_in(&mut self, item: Value<'a>) {
        let is_call = item.get("type").string().ends_with("_call");
        let call_id = item.get("call_id").string();
        if is_call && !call_id.is_empty() {
            self.built_in.insert(call_id);
        }
        self.add(item.raw().into(), is_call);
    }

    /// Adds a call to a function or custom tool.
    pub fn add_call(&mut self, item: Value<'a>, mut changes: Vec<Change>, notes: &mut Notes) {
        let [kind, given, given_arguments, is_async] =
            item.get_all(["type", "call_id", "arguments", "async"]);
        let given = given.string();
        let mut call_id = given.clone();
        let pairing = self.pairings.entry(given.clone());
        if !(1..=MAX_CALL_ID).contains(&given.len()) || matches!(pairing, Entry::Occupied(_)) {
            notes.repair("call_id");
            let hashed = digest(&format!("{given}#{}", self.calls.len()));
            call_id = format!("call_{}", &hashed[..9]).into();
            changes.push(("call_id", Some(json!(Quoted(&call_id)))));
        }
        let mut result_type = "custom_tool_call_output";
        if *kind.name() == *b"function_call" {
            result_type = "function_call_output";
            let arguments = as_text(given_arguments);
            let is_bad = self.strict && !self.scratch.is_object(arguments.as_bytes());
            if is_bad || !given_arguments.is_string() {
                notes.repair("bad_arguments");
                let arguments = if is_bad { "{}" } else { &arguments };
                changes.push(("arguments", Some(json!(Quoted(arguments)))));
            }
        }
        if !std::mem::replace(&mut self.in_batch, true) {
            self.batch_ends.push(0);
        }
        let batch = self.batch_ends.len() - 1;
        self.batch_ends[batch] = self.rows.len();
        self.rows.push(Row { item: changed(item, changes), results: Vec::new() });
        let waiting = &mut pairing.or_default().waiting;
        if waiting.front().is_some_and(|earlier| self.calls[*earlier].batch != batch) {
            waiting.clear(); // the id was reused, so the earlier call never got its result
        }
        waiting.push_back(self.calls.len());
        let is_async = is_async.flag() == Some(true);
        self.calls.push(NativeCall { call_id, result_type, batch, is_async, answered: false });
    }

    /// Adds the result of a function or custom tool.
    pub fn add_result(&mut self, item: Value<'a>, notes: &mut Notes) {
        self.in_batch = false;
        let [kind, given, output] = item.get_all(["type", "call_id", "output"]);
        let given = given.string();
        let mut changes = Vec::new();
        if !output.is_string() && !output.is_array() {
            notes.repair("bad_result");
            changes.push(("output", Some(json!(Quoted(&as_text(output))))));
        }
        let call = self.pairings.get_mut(&given).and_then(Pairing::answer);
        let call = call.map(|call| &mut self.calls[call]);
        if let Some(call) = call.filter(|call| !(call.answered && self.strict)) {
            call.answered = true;
            if *kind.name() != *call.result_type.as_bytes() || given != call.call_id {
                changes.push(("type", Some(json!(Quoted(call.result_type)))));
                changes.push(("call_id", Some(json!(Quoted(&call.call_id)))));
            }
            if self.strict && !call.is_async {
                return self.rows[self.batch_ends[call.batch]].results.push(changed(item, changes));
            }
        } else if !self.built_in.contains(&given) && (self.strict || !is_standalone(item)) {
            notes.repair("stray_result");
            let mut parts = Vec::new();
            output.items().for_each(|part| put!(&mut parts, ",", part));
            if !output.is_array() {
                parts = json!(r#",{"type":"input_text","text":"#, Quoted(&as_text(output)), "}");
            }
            let message = user_message(&Text::plain(&self.prompts.stray_result), &parts);
            return self.add(message.into(), false);
        }
        self.add(changed(item, changes), false);
    }

    /// The items, with a result for each call that had none.
    pub fn finish(mut self, notes: &mut Notes) -> impl Iterator<Item = Cow<'a, [u8]>> + use<'a> {
        for call in &self.calls {
            if !call.answered && (self.strict || !call.is_async) {
                notes.repair("missing_result");
                let mut result = json!(r#"{"type":"#, Quoted(call.result_type), r#","call_id":"#);
                put!(
                    &mut result,
                    Quoted(&call.call_id),
                    r#","output":"#,
                    Quoted(&self.prompts.aborted),
                    "}"
                );
                self.rows[self.batch_ends[call.batch]].results.push(result.into());
            }
        }
        self.rows.into_iter().flat_map(|row| [row.item].into_iter().chain(row.results))
    }
}

/// OpenAI takes a function's output with no call, as Codex sends for an automation.
fn is_standalone(result: Value) -> bool {
    result.get("type").string() == "function_call_output" && !result.get("call_id").is_given()
}
