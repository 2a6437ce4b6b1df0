//! A native upstream's output: which item an event means, and when the client gets each item.
//!
//! Items are done in order. A call, and so whatever follows it, waits for the reply's outcome.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};

use crate::arguments::{fingerprint, is_far_shorter};
use crate::builder::Builder;
use crate::envelope::{Envelope, Status};
use crate::json::is_blank;
use crate::native_item::{ItemAddress, NativeItem, identity, item_text, type_of};
use crate::tape::{Document, Value};
use crate::tool_names::ToolNames;
use crate::tools::{ClientTool, ToolType, flat_name};

/// Each of its tools gets a copy.
const MAX_NAMESPACE: usize = 128;
/// Each of the item's events gets a copy.
const MAX_ID: usize = 4096;

/// How an address compares with an item's own.
struct AddressMatch {
    same_id: bool,
    same_index: bool,
    other_index: bool,
}

fn compare(item: &NativeItem, address: &ItemAddress) -> AddressMatch {
    let indexes = item.address.index.zip(address.index);
    AddressMatch {
        same_id: !address.id.is_empty() && address.id == item.address.id,
        same_index: indexes.is_some_and(|(ours, theirs)| ours == theirs),
        other_index: indexes.is_some_and(|(ours, theirs)| ours != theirs),
    }
}

fn is_other_call(item: &NativeItem, stated: Value) -> bool {
    let call_id = stated.get("call_id").string();
    !call_id.is_empty() && !item.given_call_id.is_empty() && call_id != item.given_call_id
}

/// Where the items of one type are in `items`.
#[derive(Default)]
struct ItemLookup {
    latest: usize,
    by_id: HashMap<String, usize>,
    by_index: HashMap<u64, usize>,
}

/// Every item so far. A call stays unannounced until it has a name and is known to be new.
#[derive(Default)]
pub struct NativeOutput {
    pub items: Vec<NativeItem>,
    /// Announced, and not yet done.
    pending: VecDeque<usize>,
    ids: HashSet<String>,
    kinds: HashMap<String, ItemLookup>,
    /// The announced call that has it.
    by_call_id: HashMap<String, usize>,
    /// See `Request::input_tools`.
    input_tools: Vec<u8>,
    names: Option<ToolNames>,
}

impl NativeOutput {
    pub fn new(input_tools: Vec<u8>) -> Self {
        Self { input_tools, ..Self::default() }
    }

    /// Whether there is an item of this type with this upstream id.
    pub fn has(&self, kind: &str, item_id: &str) -> bool {
        self.kinds.get(kind).is_some_and(|lookup| lookup.by_id.contains_key(item_id))
    }

    /// Whether there is an item of this type.
    pub fn has_kind(&self, kind: &str) -> bool {
        self.kinds.contains_key(kind)
    }

    /// The item of this type that an event means.
    pub fn find(&self, kind: &str, address: &ItemAddress) -> Option<usize> {
        // Nearly every delta is for the last item, which needs no lookup.
        let last = self.items.last()?;
        if last.kind == kind && last.address == *address && !last.ended {
            return Some(self.items.len() - 1);
        }
        let lookup = self.kinds.get(kind)?;
        let by_id = lookup.by_id.get(&*address.id).copied();
        let by_index = address.index.and_then(|index| lookup.by_index.get(&index)).copied();
        if by_index.is_some_and(|at| by_id.is_none() || self.items[at].address.id == address.id) {
            return by_index;
        }
        let at = by_id.unwrap_or(lookup.latest);
        let item = &self.items[at];
        let have_ids = !address.id.is_empty() && !item.address.id.is_empty();
        let is_same = by_id.is_some() || !(item.ended || item.is_call && have_ids);
        (item.added && !item.ended || is_same && !compare(item, address).other_index).then_some(at)
    }

    /// Adds an item, and announces it unless it is a call.
    pub fn start(
        &mut self,
        kind: &str,
        address: &ItemAddress,
        stated: Value,
        builder: &mut Builder,
    ) -> usize {
        let (at, lookup) = (self.items.len(), self.kinds.entry(kind.into()).or_default());
        lookup.latest = at;
        if !address.id.is_empty() {
            lookup.by_id.insert(address.id.to_string(), at);
        }
        lookup.by_index.extend(address.index.map(|index| (index, at)));
        self.items.push(NativeItem::new(kind, address));
        builder.envelope.upstream_items = self.items.len();
        self.items[at].read_members(stated);
        if !self.items[at].is_call {
            self.announce(at, builder);
        }
        at
    }

    /// Reads `response.output_item.added`.
    pub fn add(&mut self, stated: Value, address: &ItemAddress, builder: &mut Builder) {
        let kind = type_of(stated);
        let found = self
            .find(&kind, address)
            .filter(|at| is_added_again(&self.items[*at], stated, address));
        let at = found.unwrap_or_else(|| self.start(&kind, address, stated, builder));
        let item = &mut self.items[at];
        if !item.ended {
            item.added = true;
            item.read_members(stated);
            item.read_text(stated, false, &mut builder.envelope);
            self.announce_if_ready(at, builder);
        }
    }

    /// Reads `response.output_item.done`.
    pub fn end(&mut self, stated: Value, address: &ItemAddress, builder: &mut Builder) {
        let kind = type_of(stated);
        let mut found = self.find(&kind, address);
        if found.is_none_or(|at| is_other_call(&self.items[at], stated)) {
            let owner = self.by_call_id.get(&*stated.get("call_id").string()).copied();
            found =
                owner.filter(|at| self.items[*at].kind == kind && !self.items[*at].ended).or(found);
        }
        let found = (found.or_else(|| self.kinds.get(&*kind).map(|lookup| lookup.latest)))
            .filter(|at| is_ended_by(&self.items[*at], stated, address));
        let at = found.unwrap_or_else(|| self.start(&kind, address, stated, builder));
        self.read_whole(at, stated, builder);
        self.announce_if_ready(at, builder);
        while let Some(at) = self.pending.front().copied().filter(|at| is_ready(&self.items[*at])) {
            self.pending.pop_front();
            self.items[at].deliver(Status::Completed, builder);
        }
    }

    /// Whether the client has yet to get it as done.
    pub fn is_open(&self, at: usize) -> bool {
        let index = self.items[at].index;
        index.is_none()
            || self.pending.front().is_some_and(|first| index >= self.items[*first].index)
    }

    fn read_whole(&mut self, at: usize, stated: Value, builder: &mut Builder) {
        if self.is_open(at) {
            self.items[at].read_members(stated);
            self.items[at].read_text(stated, true, &mut builder.envelope);
        }
        self.items[at].ended = true;
    }

    /// Announces a call if it is ready, and keeps its name as it was declared.
    fn announce_if_ready(&mut self, at: usize, builder: &mut Builder) {
        if !self.items[at].is_call {
            if self.items[at].index.is_none() {
                self.announce(at, builder); // it turned out to run on the server
            }
            return;
        }
        let is_named = !self.items[at].is_rebuilt || self.name(at, builder);
        let item = &self.items[at];
        let is_new = !self.by_call_id.contains_key(&item.given_call_id)
            && (!item.given_call_id.is_empty() || item.ended);
        if item.index.is_none() && is_named && is_new {
            self.announce(at, builder);
        }
    }

    /// Whether the call's name is whole.
    fn name(&mut self, at: usize, builder: &Builder) -> bool {
        let names = self.names.get_or_insert_with(|| {
            declared([builder.envelope.requested_tools(), &self.input_tools])
        });
        let item = &mut self.items[at];
        if item.name.is_empty() {
            return false;
        }
        let client_tool = names.resolve(&item.name).map(|flat| &names.client_tools[flat]);
        let is_compatible = |client_tool: &&ClientTool| {
            item.namespace.is_empty() || item.namespace == client_tool.namespace
        };
        if let Some(client_tool) = client_tool.filter(is_compatible) {
            (item.namespace, item.name) = (client_tool.namespace.clone(), client_tool.name.clone());
            return true;
        }
        item.ended || !names.is_prefix(&item.name)
    }

    fn announce(&mut self, at: usize, builder: &mut Builder) {
        if builder.compacts {
            return;
        }
        let (item, envelope) = (&mut self.items[at], &builder.envelope);
        let mut item_id = item.address.id.to_string();
        if item_id.is_empty() || item_id.len() > MAX_ID || self.ids.contains(&item_id) {
            let prefix = match &*item.kind {
                "message" => "msg",
                "reasoning" => "rs",
                "function_call" => "fc",
                "custom_tool_call" => "ctc",
                _ => "item",
            };
            item_id = format!("{prefix}_{}{:02x}", envelope.trace_id, envelope.output.len());
        }
        self.ids.insert(item_id.clone());
        if item.is_call {
            item.call_id = builder.claim_call_id(&item.given_call_id);
            if !item.given_call_id.is_empty() {
                self.by_call_id.entry(item.given_call_id.clone()).or_insert(at);
            }
        }
        item.announce(item_id, &mut builder.envelope);
        self.pending.push_back(at);
    }

    /// Reads the items of a terminal event, which may repeat, complete or add to the others.
    pub fn reconcile(&mut self, output: &[Value], builder: &mut Builder) {
        let (mut matches, mut taken) = (vec![None; output.len()], vec![false; self.items.len()]);
        for (ours, theirs) in MATCH_KEYS {
            let mut waiting: HashMap<_, VecDeque<usize>> = HashMap::new();
            for (at, item) in self.items.iter().enumerate().filter(|(at, _)| !taken[*at]) {
                if let Some(key) = ours(item) {
                    waiting.entry((item.kind.clone(), key)).or_default().push_back(at);
                }
            }
            for (found, stated) in
                matches.iter_mut().zip(output).filter(|(found, _)| found.is_none())
            {
                let key = theirs(*stated).map(|key| (type_of(*stated).into_owned(), key));
                *found = key.and_then(|key| waiting.get_mut(&key)?.pop_front());
                found.iter().for_each(|at| taken[*at] = true);
            }
        }
        for (found, stated) in matches.into_iter().zip(output) {
            let address = ItemAddress { id: stated.get("id").string(), index: None };
            let at =
                found.unwrap_or_else(|| self.start(&type_of(*stated), &address, *stated, builder));
            self.read_whole(at, *stated, builder);
            self.announce_if_ready(at, builder);
        }
    }

    /// Announces the calls that were in doubt, unless they repeat one. Returns any fault.
    pub fn finish_calls(&mut self, builder: &mut Builder) -> Option<&'static str> {
        let mut seen = HashSet::new();
        for at in 0..self.items.len() {
            self.items[at].parts.iter_mut().for_each(|part| part.flush(&mut builder.envelope));
            if self.items[at].is_call && self.items[at].is_rebuilt {
                self.name(at, builder);
                if self.items[at].name.is_empty() {
                    return Some("The upstream sent a tool call with no name.");
                }
            }
            let item = &self.items[at];
            if item.is_call && item.index.is_none() {
                let owner = self.by_call_id.get(&item.given_call_id).copied();
                let key =
                    (item.given_call_id.clone(), item.name.clone(), fingerprint(&item.text()));
                let is_seen = !item.given_call_id.is_empty() && !seen.insert(key);
                if !is_seen && !owner.is_some_and(|owner| self.merge_duplicate(owner, at, builder))
                {
                    self.announce(at, builder);
                }
            }
            if self.items[at].conflicts {
                return Some("The upstream gave one tool call two sets of arguments.");
            }
        }
        None
    }

    /// Whether a call only restates the one that has its `call_id`, which it may complete.
    fn merge_duplicate(&mut self, owner: usize, at: usize, builder: &mut Builder) -> bool {
        let (first, item) = (&self.items[owner], &self.items[at]);
        if (&first.kind, &first.namespace, &first.name) != (&item.kind, &item.namespace, &item.name)
        {
            return false;
        }
        let (ours, theirs) = (first.text(), item.text());
        if item.is_rebuilt && theirs.starts_with(&*ours) {
            let theirs = theirs.into_owned();
            return self.items[owner].parts[0].restate(&theirs, &mut builder.envelope);
        }
        ours.starts_with(&*theirs)
            || !is_far_shorter(&theirs, &ours) && fingerprint(&ours) == fingerprint(&theirs)
    }

    /// Ends every item but the calls that were cut. Returns whether the reply is incomplete.
    pub fn close(&mut self, mut is_incomplete: bool, builder: &mut Builder) -> bool {
        is_incomplete |=
            self.pending.iter().any(|at| self.items[*at].is_call && self.items[*at].is_truncated());
        while let Some(at) = self.pending.pop_front() {
            let (item, is_last) = (&mut self.items[at], is_incomplete && self.pending.is_empty());
            let is_unsure = || !item.ended || item.is_rebuilt && is_blank(&item.text());
            if item.is_call && (item.is_truncated() || is_last || is_incomplete && is_unsure()) {
                item.cut(&mut builder.envelope);
            } else {
                let is_truncated = is_last && !item.ended;
                item.deliver(
                    if is_truncated { Status::Incomplete } else { Status::Completed },
                    builder,
                );
            }
        }
        is_incomplete
    }

    /// Puts the items that were never done into the output of a failed response.
    pub fn show_unfinished(&mut self, envelope: &mut Envelope) {
        self.pending.iter().for_each(|at| self.items[*at].cut(envelope));
    }

    /// The output indexes of the items that are neither text nor calls of the client's tools.
    pub fn hosted(&self) -> impl Iterator<Item = usize> {
        self.items.iter().filter(|item| !item.is_rebuilt).filter_map(|item| item.index)
    }
}

fn is_added_again(item: &NativeItem, stated: Value, address: &ItemAddress) -> bool {
    let AddressMatch { same_id, same_index, other_index } = compare(item, address);
    if is_other_call(item, stated) || other_index {
        return false;
    }
    if item.ended {
        return same_id && same_index && !item.is_call;
    }
    let is_blank_text = item.is_rebuilt && !item.is_call && item.is_empty();
    !item.added || same_id || same_index && is_blank_text
}

fn is_ended_by(item: &NativeItem, stated: Value, address: &ItemAddress) -> bool {
    let AddressMatch { same_id, same_index, other_index } = compare(item, address);
    if is_other_call(item, stated) {
        return !item.ended && (same_id || same_index);
    }
    if !item.ended {
        return item.added || !other_index;
    }
    let whole_text = item_text(stated, &item.kind);
    if other_index || item.is_call {
        return !other_index && same_id && (same_index || whole_text == item.whole_text);
    }
    !whole_text.is_empty() && whole_text == item.whole_text
        || same_id && (!item.is_rebuilt || item.whole_text.is_empty())
}

fn is_ready(item: &NativeItem) -> bool {
    // The text of an empty message may still come with the terminal event.
    item.ended && !item.is_call && !(item.kind == "message" && item.is_empty())
}

fn declared(lists: [&[u8]; 2]) -> ToolNames {
    let (mut client_tools, lists) = (BTreeMap::new(), lists.map(Document::parse));
    for entry in lists.iter().flatten().flat_map(|tools| tools.root().items()) {
        let is_namespace = entry.get("type").string() == "namespace";
        let namespace = if is_namespace { entry.get("name").string() } else { "".into() };
        let members =
            if namespace.is_empty() { vec![entry] } else { entry.get("tools").items().collect() };
        for name in members.into_iter().map(|tool| tool.get("name").string()) {
            if !name.is_empty() && namespace.len() <= MAX_NAMESPACE {
                let (kind, flat) =
                    (ToolType::Function, flat_name(&namespace, name.clone()).into_owned());
                client_tools.insert(
                    flat,
                    ClientTool {
                        kind,
                        namespace: (*namespace).into(),
                        name: name.into(),
                        built_in: None,
                    },
                );
            }
        }
    }
    ToolNames::new(client_tools)
}

fn filled(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| text.into())
}

fn text_key(name: &str, text: &str) -> Option<String> {
    (!text.is_empty()).then(|| format!("{name} {text}"))
}

/// One way to identify an item: as we hold it, and as a terminal event states it.
type MatchKey = (fn(&NativeItem) -> Option<String>, fn(Value) -> Option<String>);

/// What shows that an item of the terminal event was streamed, from the surest key to the weakest.
const MATCH_KEYS: [MatchKey; 5] = [
    (|item| filled(&item.given_call_id), |stated| filled(&stated.get("call_id").string())),
    (
        |item| {
            text_key(&item.name, &item.whole_text)
                .or_else(|| text_key(&item.name, &identity(item.text())))
        },
        |stated| text_key(&stated.get("name").string(), &item_text(stated, &type_of(stated))),
    ),
    (|item| filled(&item.address.id), |stated| filled(&stated.get("id").string())),
    (|item| Some(item.name.clone()), |stated| Some(stated.get("name").string().into())),
    (|_| Some(String::new()), |_| Some(String::new())),
];
