//! Sorts an upstream's call fragments into calls, so that the client gets each call once.
//!
//! Calls are announced in order, each as soon as its name is certain. One that may only repeat an
//! earlier call waits for the end of the reply, when the two can be compared. So does a call to a
//! built-in tool, whose item is valid only with its arguments.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use crate::arguments::{Arguments, fingerprint, remainder};
use crate::builder::Builder;
use crate::built_ins::fit;
use crate::json::{SPACE, is_truncated};
use crate::tape::{Document, Value};
use crate::text::Compact;
use crate::tool_names::ToolNames;

const NAME_LIMIT: usize = 1024;

/// What one chunk says of one call.
#[derive(Default)]
pub struct Fragment<'a> {
    pub index: Option<u64>,
    pub id: Cow<'a, str>,
    pub name: Cow<'a, str>,
    pub arguments: Cow<'a, str>,
    /// The arguments, unless others follow.
    pub default: Cow<'a, str>,
    /// A custom tool's input, with no JSON around it.
    pub is_raw: bool,
    /// Gemini's signature.
    pub extra: Option<&'a [u8]>,
}

impl Fragment<'_> {
    fn opens_object(&self) -> bool {
        let text = self.arguments.trim_start_matches(SPACE);
        text.starts_with('{') || text.starts_with("\"{")
    }

    fn is_mid_arguments(&self) -> bool {
        !self.arguments.is_empty() && !self.opens_object()
    }
}

/// Arguments as text, whether they came as a string or as JSON.
pub fn arguments_of(value: Value<'_>) -> Cow<'_, str> {
    if value.is_string() || !value.is_filled() {
        value.string()
    } else {
        Compact(value).string().into()
    }
}

/// A call as the upstream tells it.
#[derive(Default)]
struct UpstreamCall {
    /// Shared by the calls under one id, or under one index with no new id.
    group: usize,
    may_repeat: bool,
    id: String,
    name: String,
    last_name_piece: String,
    arguments: Arguments,
    default: String,
    is_raw: bool,
    extra: Option<Vec<u8>>,
    /// Set when it is announced.
    call_id: String,
    announced_name: String,
    call: Option<usize>,
    forwarded: usize,
    /// A built-in call's `action` or `operation`.
    fitted: Vec<u8>,
}

/// The calls of one reply.
#[derive(Default)]
pub struct CallTracker {
    calls: Vec<UpstreamCall>,
    names_are_whole: bool,
    /// None is the latest.
    by_index: HashMap<Option<u64>, usize>,
    by_id: HashMap<(Option<u64>, String), usize>,
    announced: usize,
    received: usize,
}

impl CallTracker {
    pub fn new(names_are_whole: bool) -> Self {
        Self { names_are_whole, ..Self::default() }
    }

    /// Takes a fragment that may start, continue or repeat a call.
    pub fn add(&mut self, fragment: &Fragment, builder: &mut Builder) {
        let texts = [&fragment.id, &fragment.name, &fragment.arguments];
        if texts.iter().all(|text| text.is_empty()) && fragment.extra.is_none() {
            return;
        }
        let position = self.find(fragment, &builder.tools);
        for key in [fragment.index, None] {
            self.by_index.insert(key, position);
            if !fragment.id.is_empty() {
                self.by_id.insert((key, fragment.id.to_string()), position);
            }
        }
        self.extend(position, fragment, builder);
    }

    /// Takes the entry at `position` of a list of all the calls so far.
    pub fn restate(&mut self, position: usize, fragment: &Fragment, builder: &mut Builder) {
        let is_there = self.calls.get(position).is_some_and(|call| call.name == fragment.name);
        let known = self.with_id(None, fragment).or(is_there.then_some(position));
        if known.is_some() && !fragment.name.is_empty() {
            let position = self.start(known);
            self.extend(position, fragment, builder);
        } else {
            self.add(fragment, builder);
        }
    }

    fn with_id(&self, index: Option<u64>, fragment: &Fragment) -> Option<usize> {
        self.by_id.get(&(index, fragment.id.to_string())).copied()
    }

    fn start(&mut self, earlier: Option<usize>) -> usize {
        let group = earlier.map_or(self.calls.len(), |earlier| self.calls[earlier].group);
        self.calls.push(UpstreamCall {
            group,
            may_repeat: earlier.is_some(),
            ..Default::default()
        });
        self.calls.len() - 1
    }

    fn find(&mut self, fragment: &Fragment, tools: &ToolNames) -> usize {
        let mut found = self.by_index.get(&fragment.index).copied();
        if fragment.id.is_empty() {
            if found.is_none() && fragment.name.is_empty() && fragment.is_mid_arguments() {
                found = self.by_index.get(&None).copied();
            }
        } else if let Some(known) = self.with_id(fragment.index, fragment) {
            found = Some(known);
        } else if let Some(known) = self.with_id(None, fragment) {
            // The same id under a new index.
            let continues = self.calls[known].continues(fragment);
            return if continues { known } else { self.start(Some(known)) };
        } else if let Some(position) = found.filter(|at| !self.calls[*at].id.is_empty()) {
            // Some servers mint an id for every fragment.
            let call = &self.calls[position];
            let is_next =
                call.name.is_empty() || call.arguments.is_closed && fragment.opens_object();
            return if call.continues(fragment) && !is_next { position } else { self.start(None) };
        }
        let continued = found.filter(|at| !self.calls[*at].starts_another(fragment, tools));
        continued.unwrap_or_else(|| self.start(found))
    }

    fn extend(&mut self, position: usize, fragment: &Fragment, builder: &mut Builder) {
        builder.envelope.upstream_items = self.calls.len();
        let call = &mut self.calls[position];
        if call.id.is_empty() {
            call.id = fragment.id.to_string();
        }
        if !fragment.default.is_empty() {
            call.default = fragment.default.to_string();
        }
        call.extra = fragment.extra.map(Vec::from).or(call.extra.take());
        call.is_raw |= fragment.is_raw;
        if !fragment.name.is_empty() {
            call.extend_name(&fragment.name, &builder.tools);
        }
        call.arguments.feed(&fragment.arguments);
        // Held text is billed too, if the client leaves before the end.
        self.received += fragment.arguments.len();
        builder.envelope.output_bytes += fragment.arguments.len();
        if !call.call_id.is_empty() {
            call.forward(builder);
        }
        while let Some(waiting) = self.calls.get_mut(self.announced)
            && waiting.is_ready(self.names_are_whole, &builder.tools)
        {
            waiting.forward(builder);
            self.announced += 1;
        }
    }

    /// Hands the builder all that was held. Returns what is wrong with the calls, if anything.
    pub fn finish(&mut self, builder: &mut Builder, is_cut: bool) -> Option<String> {
        let mut problem = None;
        builder.envelope.output_bytes -= self.received;
        let calls = self.distinct(&builder.tools);
        builder.envelope.output_bytes +=
            calls.iter().map(|call| call.arguments.text.len()).sum::<usize>();
        let (count, mut kept) = (calls.len(), Vec::new());
        for (position, mut call) in calls.into_iter().enumerate() {
            let is_held = call.call_id.is_empty() && !builder.compacts;
            if let Some(tool) = builder.tools.built_in(&call.name).filter(|_| is_held) {
                let text = std::mem::take(&mut call.arguments).text;
                let document = Document::object(&text);
                let fitted =
                    fit(tool, document.as_ref().map_or_else(Value::absent, Document::root));
                if is_truncated(&text) || is_cut && (position + 1 == count || fitted.is_err()) {
                    builder.leave_out_cut_call();
                    continue;
                }
                match fitted {
                    Ok(fitted) => call.fitted = fitted,
                    Err(why) => {
                        return Some(format!("The model's call to '{tool}' cannot be run: {why}."));
                    }
                }
            }
            kept.push(call);
        }
        for mut call in kept {
            if call.name.is_empty() {
                problem = Some("The upstream sent a tool call without a name.");
                continue;
            }
            if call.arguments.has_placeholder && call.arguments.text.is_empty() {
                call.arguments.text.push_str("{}");
            }
            call.forward(builder);
            if let Some(position) = call.call.filter(|_| call.name != call.announced_name)
                && !builder.calls[position].rename(builder.tools.client_tool(&call.name))
            {
                problem = Some("The upstream changed a tool call's name after its arguments.");
            }
        }
        problem.map(String::from)
    }

    fn distinct(&mut self, tools: &ToolNames) -> Vec<UpstreamCall> {
        let mut calls = std::mem::take(&mut self.calls);
        for call in &mut calls {
            call.arguments.finish();
            let is_blank = matches!(&*call.arguments.text, "" | "{}");
            if !call.default.is_empty() && is_blank && call.forwarded == 0 {
                call.arguments = Arguments::default();
                call.arguments.feed(&call.default);
                call.arguments.finish();
            }
        }
        if calls.iter().all(|call| !call.name.is_empty() && !call.may_repeat) {
            return calls;
        }
        let mut kept: Vec<UpstreamCall> = Vec::new();
        let (mut latest, mut seen) = (HashMap::new(), HashSet::new());
        for call in calls {
            let text = &call.arguments.text;
            let key = (call.group, tools.resolve(&call.name).unwrap_or(&call.name).to_owned());
            let (mark, earlier) = (fingerprint(text), latest.get(&key).copied());
            let is_new_to_group = seen.insert((Some(key.clone()), mark.clone()));
            let is_new = seen.insert((None, mark));
            let is_repeat = if call.name.is_empty() {
                !is_new || text.is_empty() && call.id.is_empty()
            } else {
                !is_new_to_group || earlier.is_some_and(|at: usize| kept[at].merge(text))
            };
            if !is_repeat {
                latest.insert(key, kept.len());
                kept.push(call);
            } else if let Some(at) = earlier {
                kept[at].extra = call.extra.or(kept[at].extra.take());
            }
        }
        kept
    }
}

fn join(name: &str, piece: &str, tools: &ToolNames) -> String {
    let joined = [name, piece].concat();
    let is_cumulative = piece.starts_with(name) && tools.resolve(&joined).is_none();
    if is_cumulative { piece.into() } else { joined }
}

fn may_be_declared(name: &str, tools: &ToolNames) -> bool {
    tools.resolve(name).is_some() || tools.is_prefix(name)
}

impl UpstreamCall {
    fn is_ready(&self, names_are_whole: bool, tools: &ToolNames) -> bool {
        if self.may_repeat
            || self.name.is_empty()
            || self.name.len() > NAME_LIMIT
            || tools.built_in(&self.name).is_some()
        {
            false
        } else if names_are_whole {
            true
        } else if !self.arguments.text.is_empty() {
            tools.resolve(&self.name).is_some() || !tools.is_prefix(&self.name)
        } else {
            tools.client_tools.contains_key(&self.name) && !tools.is_prefix(&self.name)
        }
    }

    fn continues(&self, fragment: &Fragment) -> bool {
        let is_open = !self.arguments.text.is_empty() && !self.arguments.is_closed;
        fragment.name.is_empty()
            || fragment.name == self.name && is_open && fragment.is_mid_arguments()
    }

    fn is_same_name(&self, piece: &str, tools: &ToolNames) -> bool {
        tools.resolve(&self.name).is_some_and(|flat| Some(flat) == tools.resolve(piece))
            || (piece == self.name || piece == self.last_name_piece)
                && tools.resolve(&[&self.name, piece].concat()).is_none()
    }

    fn extend_name(&mut self, piece: &str, tools: &ToolNames) {
        if self.name.is_empty() {
            self.name = piece.into();
        } else if !self.is_same_name(piece, tools) {
            let joined = join(&self.name, piece, tools);
            if tools.resolve(&self.name).is_none() || may_be_declared(&joined, tools) {
                self.name = joined;
            }
        }
        piece.clone_into(&mut self.last_name_piece);
    }

    /// Whether a fragment under this call's own index and id begins a further call.
    fn starts_another(&self, fragment: &Fragment, tools: &ToolNames) -> bool {
        let arguments = &self.arguments;
        if fragment.name.is_empty() || self.name.is_empty() {
            return false;
        }
        if self.name.len() > NAME_LIMIT {
            return true;
        }
        if self.is_same_name(&fragment.name, tools) {
            let is_again = arguments.is_closed && !fragment.is_mid_arguments();
            return is_again || arguments.holds_only(&fragment.arguments);
        }
        let are_both_declared =
            tools.resolve(&self.name).is_some() && tools.resolve(&fragment.name).is_some();
        let is_finished =
            arguments.is_closed || arguments.has_placeholder && arguments.text.is_empty();
        if may_be_declared(&join(&self.name, &fragment.name, tools), tools) {
            return is_finished && are_both_declared;
        }
        is_finished || are_both_declared
    }

    /// Whether one text is the start of the other. If so, this call takes the longer.
    fn merge(&mut self, text: &str) -> bool {
        let known = &mut self.arguments.text;
        if text == "{}" || known.starts_with(text) {
            return true;
        }
        let is_unfinished = known.is_empty() || known.starts_with('{') && !self.arguments.is_closed;
        let is_near = known.len() <= 4 * text.len();
        let rest = (is_unfinished && is_near).then(|| remainder(known, text)).flatten();
        rest.inspect(|rest| known.push_str(rest)).is_some()
    }

    /// Announces the call if it is new, and sends the arguments that the client lacks.
    fn forward(&mut self, builder: &mut Builder) {
        let is_new = self.call_id.is_empty();
        if is_new {
            self.call_id = builder.claim_call_id(&self.id);
            self.announced_name = self.name.clone();
            builder.expect_call();
        }
        // A reasoning item carries it back.
        if let Some(extra) = self.extra.take()
            && let Some(state) = builder.reasoning_state()
        {
            state.extras.set(self.call_id.clone(), extra);
        }
        if is_new {
            let fitted = std::mem::take(&mut self.fitted);
            self.call = builder.start_call(&self.call_id, &self.name, self.is_raw, fitted);
        }
        builder.extend_call(self.call, &self.arguments.text[self.forwarded..]);
        self.forwarded = self.arguments.text.len();
    }
}
