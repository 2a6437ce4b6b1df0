//! A tool call on its way back to the client, in the form in which the client declared the tool.

use crate::envelope::{Envelope, Status};
use crate::json::{SPACE, is_blank, is_truncated, unit_at};
use crate::tape::Document;
use crate::text::{Quoted, Text};
use crate::tools::{ClientTool, ToolType};

const OPENING: [&str; 3] = ["{", "input", ":"];
const OPENING_LIMIT: usize = 64;
const LONGEST_ESCAPE: usize = 12;
/// A command's events are far larger than a short command, so only a reply's first few calls have
/// them, and only if they have few commands.
const MAX_STREAMED: usize = 32;

/// What the id of a call to this tool starts with.
pub fn id_prefix(client_tool: &ClientTool) -> &str {
    match (&client_tool.built_in, client_tool.kind) {
        (Some(built_in), _) => &built_in.id_prefix,
        (_, ToolType::Custom) => "ctc",
        (_, ToolType::Search) => "tsc",
        _ => "fc",
    }
}

/// Unwraps `{"input": "..."}` as it arrives. It stops at anything unexpected.
#[derive(Default)]
struct InputStream {
    pending: String,
    inside: bool,
    stopped: bool,
}

/// The length of the start of `text` that is whole characters of a JSON string.
fn whole_characters(text: &[u8]) -> usize {
    let mut at = 0;
    loop {
        at += match &text[at..] {
            [b'\\', b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => 2,
            rest @ [b'\\', ..] => match unit_at(rest) {
                Some(0xd800..0xdc00) if matches!(unit_at(&rest[6..]), Some(0xdc00..0xe000)) => 12,
                None | Some(0xd800..0xe000) => return at,
                Some(_) => 6,
            },
            [] | [b'"' | ..0x20, ..] => return at,
            _ => 1,
        };
    }
}

impl InputStream {
    fn feed(&mut self, fragment: &str) -> String {
        self.pending.push_str(fragment);
        if self.stopped {
            return String::new();
        }
        if !self.inside {
            let pieces: Vec<_> = self.pending.splitn(4, '"').collect();
            if pieces.len() < 4 {
                self.stopped = self.pending.len() > OPENING_LIMIT;
                return String::new();
            }
            self.inside = pieces.iter().map(|piece| piece.trim_matches(SPACE)).take(3).eq(OPENING);
            self.stopped = !self.inside;
            self.pending = if self.inside { pieces[3].into() } else { String::new() };
        }
        let end = whole_characters(self.pending.as_bytes());
        let text = Text::escaped(&self.pending.as_bytes()[..end]).decode();
        self.pending.drain(..end);
        let rest = &self.pending;
        self.stopped |=
            !rest.is_empty() && (!rest.starts_with('\\') || rest.len() >= LONGEST_ESCAPE);
        text
    }

    /// The text from where it stopped, with whatever JSON forbids taken literally.
    fn rest(&self) -> String {
        let trimmed = self.pending.trim_end_matches(SPACE);
        let closed = trimmed.strip_suffix('}').unwrap_or(trimmed).trim_end_matches(SPACE);
        let mut rest = closed.strip_suffix('"').unwrap_or(&self.pending);
        let mut text = String::new();
        while !rest.is_empty() {
            let (valid, after) = rest.split_at(whole_characters(rest.as_bytes()));
            let (forbidden, after) = after.split_at(after.len().min(1));
            text.extend([&Text::escaped(valid.as_bytes()).decode(), forbidden]);
            rest = after;
        }
        text
    }
}

/// One call item, and the events that carry its arguments.
pub struct OutputCall {
    pub index: usize,
    pub arguments: String,
    item_id: String,
    call_id: String,
    client_tool: ClientTool,
    /// The arguments are a custom tool's input itself.
    is_raw: bool,
    unwrapped: String,
    input: InputStream,
    /// Its arguments or input, once they have ended.
    whole: Text<'static>,
    /// A built-in call's `action` or `operation`, or its placeholder.
    fitted: Vec<u8>,
    /// Those whose events are due.
    commands: Vec<Text<'static>>,
}

impl OutputCall {
    pub fn new(
        index: usize,
        item_id: String,
        call_id: &str,
        client_tool: ClientTool,
        is_raw: bool,
    ) -> Self {
        let (arguments, unwrapped, input, whole, fitted, commands) = Default::default();
        Self {
            index,
            item_id,
            call_id: call_id.into(),
            client_tool,
            is_raw,
            arguments,
            unwrapped,
            input,
            whole,
            fitted,
            commands,
        }
    }

    pub fn is_built_in(&self) -> bool {
        self.client_tool.kind == ToolType::BuiltIn
    }

    /// Gives a built-in call its arguments, before it is announced.
    pub fn set_fitted(&mut self, fitted: Vec<u8>, envelope: &mut Envelope) {
        if let Some(document) = Document::object(&fitted)
            && let commands = document.root().get("commands")
            && self.index.max(commands.items().count()) <= MAX_STREAMED
        {
            self.commands = commands.items().map(|one| envelope.shortened(&one.string())).collect();
        }
        self.fitted = fitted;
        envelope.shorten(&mut self.fitted);
    }

    fn emit_commands(&self, envelope: &mut Envelope) {
        for (position, command) in self.commands.iter().enumerate() {
            for (kind, key, text) in [
                ("response.shell_call_command.added", "command", &Text::default()),
                ("response.shell_call_command.delta", "delta", command),
                ("response.shell_call_command.done", "command", command),
            ] {
                envelope.emit(kind, |out| {
                    put!(out, r#","output_index":"#, self.index, r#","command_index":"#, position);
                    put!(out, ",\"", key, "\":", text);
                });
            }
        }
    }

    fn emit(&self, envelope: &mut Envelope, kind: &str, fields: impl FnOnce(&mut Vec<u8>)) {
        envelope.emit(kind, |out| {
            put!(out, r#","item_id":""#, self.item_id, r#"","output_index":"#, self.index);
            fields(out);
        });
    }

    fn emit_delta(&self, envelope: &mut Envelope, delta: &str) {
        let kind = match self.client_tool.kind {
            ToolType::Function => "response.function_call_arguments.delta",
            ToolType::Custom => "response.custom_tool_call_input.delta",
            ToolType::Search | ToolType::BuiltIn => return,
        };
        if envelope.groups_deltas {
            envelope.emit_grouped_plain(kind, self.index, delta);
        } else if !delta.is_empty() {
            self.emit(envelope, kind, |out| put!(out, r#","delta":"#, Quoted(delta)));
        }
    }

    /// Adds a fragment of the arguments, and sends its delta.
    pub fn extend(&mut self, fragment: &str, envelope: &mut Envelope) {
        self.arguments.push_str(fragment);
        if self.client_tool.kind == ToolType::Custom {
            let text = if self.is_raw { fragment.into() } else { self.input.feed(fragment) };
            self.unwrapped.push_str(&text);
            self.emit_delta(envelope, &text);
        } else {
            self.emit_delta(envelope, fragment);
        }
    }

    /// Takes a name that was completed late, unless that would change the item's type.
    pub fn rename(&mut self, client_tool: ClientTool) -> bool {
        let is_same_type = client_tool.kind == self.client_tool.kind;
        if is_same_type {
            self.client_tool = client_tool;
        }
        is_same_type
    }

    /// Whether the arguments stop inside a string or a bracket.
    pub fn is_truncated(&self) -> bool {
        // A model may ignore the wrapper and write a custom tool's text bare.
        let is_bare = self.is_raw || !self.arguments.trim_start_matches(SPACE).starts_with('{');
        !(is_bare && self.client_tool.kind == ToolType::Custom) && is_truncated(&self.arguments)
    }

    /// The whole input, which always starts with what was streamed.
    fn custom_input(&mut self) -> String {
        let sent = std::mem::take(&mut self.unwrapped);
        if self.is_raw {
            return sent;
        }
        let Some(document) = Document::object(&self.arguments) else {
            return if self.input.inside {
                sent + &self.input.rest()
            } else {
                self.arguments.clone()
            };
        };
        let mut members = document.root().members();
        let Some((first, _)) = members.next() else { return String::new() };
        let text =
            document.root().get(if members.all(|(key, _)| key == first) { first } else { "input" });
        let whole = if text.is_string() { text.string() } else { (&*self.arguments).into() };
        if whole.starts_with(&sent) { whole.into() } else { sent }
    }

    /// Sends the events that close the arguments.
    pub fn complete(&mut self, envelope: &mut Envelope) {
        match self.client_tool.kind {
            ToolType::Search => {}
            ToolType::BuiltIn => self.emit_commands(envelope),
            ToolType::Custom => {
                let (sent, text) = (self.unwrapped.len(), self.custom_input());
                self.emit_delta(envelope, &text[sent..]);
                self.whole = envelope.shortened(&text);
                self.emit(envelope, "response.custom_tool_call_input.done", |out| {
                    put!(out, r#","input":"#, self.whole)
                });
            }
            ToolType::Function => {
                if is_blank(&self.arguments) {
                    self.extend("{}", envelope);
                }
                self.whole = envelope.shortened(&self.arguments);
                self.emit(envelope, "response.function_call_arguments.done", |out| {
                    put!(
                        out,
                        r#","name":"#,
                        Quoted(&self.client_tool.name),
                        r#","arguments":"#,
                        self.whole
                    );
                });
            }
        }
    }

    /// Leaves it in the output as incomplete, with no event.
    pub fn cut(mut self, envelope: &mut Envelope) {
        let is_custom = self.client_tool.kind == ToolType::Custom;
        self.whole = envelope.shortened(if is_custom { &self.unwrapped } else { &self.arguments });
        envelope.output[self.index] = self.item(Status::Incomplete);
    }

    /// The output item, which has its arguments once they have ended.
    pub fn item(&self, mut status: Status) -> Vec<u8> {
        let client_tool = &self.client_tool;
        let kind = match client_tool.kind {
            ToolType::Function => "function_call",
            ToolType::Custom => "custom_tool_call",
            ToolType::Search => "tool_search_call",
            ToolType::BuiltIn => &format!("{}_call", client_tool.name),
        };
        if kind == "apply_patch_call" && status == Status::Incomplete {
            status = Status::InProgress; // it has no such status
        }
        let mut item = json!(
            r#"{"type":""#,
            kind,
            r#"","id":""#,
            self.item_id,
            r#"","status":""#,
            status.name()
        );
        put!(&mut item, r#"","call_id":"#, Quoted(&self.call_id));
        if let Some(built_in) = &client_tool.built_in {
            // Its events bring the commands.
            let is_empty = !self.commands.is_empty() && status == Status::InProgress;
            let fitted = if is_empty { br#"{"commands":[]}"# } else { &self.fitted[..] };
            put!(&mut item, ",\"", built_in.member, "\":", fitted, "}");
            return item;
        }
        if client_tool.kind == ToolType::Search {
            let arguments = Document::object(&self.arguments);
            let arguments =
                arguments.as_ref().map_or(b"{}".into(), |document| document.root().one_line());
            put!(&mut item, r#","execution":"client","arguments":"#, arguments, "}");
            return item;
        }
        put!(&mut item, r#","name":"#, Quoted(&client_tool.name));
        if !client_tool.namespace.is_empty() {
            put!(&mut item, r#","namespace":"#, Quoted(&client_tool.namespace));
        }
        match client_tool.kind {
            ToolType::Custom => put!(&mut item, r#","input":"#, self.whole, "}"),
            _ => put!(&mut item, r#","arguments":"#, self.whole, "}"),
        }
        item
    }
}
