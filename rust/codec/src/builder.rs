//! Output items: their ids, the order of their events, and how a reply ends.
//!
//! Calls stay open until the reply's outcome is known, because a client runs a call when it is done.
//! A message's `phase` depends on whether a call follows, so reasoning that comes between them waits.

use std::collections::{BTreeMap, HashSet};

use crate::calls::{OutputCall, id_prefix};
use crate::envelope::{Envelope, Status};
use crate::json::is_blank;
use crate::logprobs::Logprobs;
use crate::seal::{CHECKPOINT, REASONING, SUMMARY, Sealer};
use crate::text::{Quoted, Text};
use crate::text_item::{ReasoningState, TextItem, TextKind};
use crate::tool_names::ToolNames;
use crate::tools::ClientTool;

/// The client is told only the start of an error.
const MAX_CAUSE: usize = 1 << 20;

/// A reasoning item that waits for the message before it to close.
#[derive(Default)]
struct QueuedReasoning {
    text: Text<'static>,
    state: ReasoningState,
}

/// Turns what a reader finds into output items and their events.
pub struct Builder {
    pub envelope: Envelope,
    pub compacts: bool,
    pub calls: Vec<OutputCall>,
    pub has_call: bool,
    pub tools: ToolNames,
    /// If the client asked for them.
    pub logprobs: Option<Box<Logprobs>>,
    sealer: Sealer,
    /// The members that are sealed with each reasoning item.
    origin: Vec<u8>,
    summary_prefix: &'static str,
    summary: Text<'static>,
    text_item: Option<TextItem>,
    queue: Vec<QueuedReasoning>,
    call_ids: HashSet<String>,
    has_message: bool,
    has_cut_call: bool,
}

impl Builder {
    pub fn new(
        envelope: Envelope,
        sealer: Sealer,
        origin: Vec<u8>,
        client_tools: BTreeMap<String, ClientTool>,
        compacts: bool,
        checkpoint: bool,
    ) -> Self {
        Self {
            envelope,
            compacts,
            calls: Vec::new(),
            has_call: false,
            tools: ToolNames::new(client_tools),
            logprobs: None,
            sealer,
            origin,
            summary_prefix: if checkpoint { CHECKPOINT } else { SUMMARY },
            summary: Text::default(),
            text_item: None,
            queue: Vec::new(),
            call_ids: HashSet::new(),
            has_message: false,
            has_cut_call: false,
        }
    }

    /// Holds the turn's id, so that the store finds an item without an index.
    fn item_id(&self, prefix: &str) -> String {
        format!("{prefix}_{}{:02x}", self.envelope.trace_id, self.envelope.output.len())
    }

    fn announce(&mut self, item: Vec<u8>) {
        self.envelope.output.push(item);
        self.envelope.emit_item("response.output_item.added", self.envelope.output.len() - 1);
    }

    fn deliver(&mut self, index: usize, item: Vec<u8>) {
        self.envelope.output[index] = item;
        self.envelope.emit_item("response.output_item.done", index);
    }

    fn open(&mut self, kind: TextKind) -> (&mut TextItem, &mut Envelope) {
        if self.text_item.as_ref().is_none_or(|text_item| text_item.kind != kind)
            || !self.queue.is_empty()
        {
            self.close_text_item(Status::Completed);
            self.has_message |= kind != TextKind::Reasoning;
            let item_id = self.item_id(if kind == TextKind::Reasoning { "rs" } else { "msg" });
            let text_item = TextItem::new(kind, self.envelope.output.len(), item_id);
            self.announce(text_item.item(Status::InProgress, "", None));
            self.text_item = Some(text_item);
        }
        (self.text_item.as_mut().expect("just opened"), &mut self.envelope)
    }

    /// Appends text to the open item of this kind, or to a new one.
    pub fn write(&mut self, kind: TextKind, text: &Text) {
        if text.is_empty() {
            return;
        }
        self.envelope.output_bytes += text.decoded_len();
        let mut tokens = Vec::new();
        match &mut self.logprobs {
            Some(logprobs) if kind == TextKind::Text => tokens = logprobs.take(&text.decode()),
            Some(logprobs) => logprobs.note_other(),
            None => {}
        }
        if self.compacts {
            if kind == TextKind::Text {
                self.summary.push(text);
            }
        } else if kind == TextKind::Reasoning && self.awaits_phase() {
            self.queued().text.push(text);
        } else {
            let (text_item, envelope) = self.open(kind);
            text_item.extend(text, &tokens, envelope);
        }
    }

    /// Sends the tokens of text that has gone out, in a delta of their own.
    pub fn write_late_logprobs(&mut self, tokens: &[u8]) {
        if let Some(text_item) = &mut self.text_item
            && text_item.kind == TextKind::Text
            && !tokens.is_empty()
        {
            text_item.extend(&Text::default(), tokens, &mut self.envelope);
        }
    }

    /// Whether there is a message, a summary or a call.
    pub fn has_answer(&self) -> bool {
        self.has_message || self.has_call || !self.summary.is_empty()
    }

    fn awaits_phase(&self) -> bool {
        let is_message =
            self.text_item.as_ref().is_some_and(|item| item.kind != TextKind::Reasoning);
        is_message && !self.has_call && !self.tools.client_tools.is_empty()
    }

    fn queued(&mut self) -> &mut QueuedReasoning {
        if self.queue.is_empty() {
            self.queue.push(QueuedReasoning::default());
        }
        self.queue.last_mut().expect("just pushed")
    }

    /// Makes the reasoning that follows an item of its own.
    pub fn start_reasoning(&mut self) {
        if self.awaits_phase() {
            self.queue.push(QueuedReasoning::default());
        } else {
            self.close_text_item(Status::Completed);
        }
    }

    /// `spelling` is how the upstream wrote the text, and so how it gets it back.
    pub fn write_reasoning(&mut self, spelling: &'static str, text: &Text) {
        if !text.is_empty() {
            self.write(TextKind::Reasoning, text);
            // "details" says that they hold all the text.
            if let Some(state) = self.reasoning_state()
                && matches!(state.kind, None | Some("details"))
            {
                state.kind = Some(spelling);
            }
        }
    }

    /// What the upstream will need back with the current reasoning item.
    pub fn reasoning_state(&mut self) -> Option<&mut ReasoningState> {
        if self.compacts {
            None
        } else if self.awaits_phase() {
            Some(&mut self.queued().state)
        } else {
            Some(&mut self.open(TextKind::Reasoning).0.state)
        }
    }

    /// The inside of an `encrypted_content`. `members` writes each with a comma before it.
    pub fn seal_reasoning(&mut self, members: impl FnOnce(&Envelope, &mut Vec<u8>)) -> Vec<u8> {
        let mut payload = json!("{", &self.origin);
        members(&self.envelope, &mut payload);
        payload.push(b'}');
        self.seal(REASONING, payload)
    }

    fn seal(&mut self, prefix: &str, payload: Vec<u8>) -> Vec<u8> {
        let mut sealed = self.sealer.seal(prefix, payload).into_bytes();
        self.envelope.shorten(&mut sealed);
        sealed
    }

    /// Adds a URL citation to the open message, if there is one.
    pub fn cite(&mut self, url: &Text, title: &Text, start: u64, end: u64) {
        if let Some(text_item) = self
            .text_item
            .as_mut()
            .filter(|text_item| text_item.kind == TextKind::Text && !url.is_empty())
        {
            let mut note = json!(r#"{"type":"url_citation","url":"#, url, r#","title":"#, title);
            put!(&mut note, r#","start_index":"#, start, r#","end_index":"#, end, "}");
            text_item.annotate(note, &mut self.envelope);
        }
    }

    fn phase(&self) -> &'static str {
        if self.has_call { "commentary" } else { "final_answer" }
    }

    /// Closes the open message or reasoning item, and delivers the reasoning behind it.
    fn close_text_item(&mut self, status: Status) {
        for queued in std::mem::take(&mut self.queue) {
            self.close_open_item(Status::Completed);
            let (text_item, envelope) = self.open(TextKind::Reasoning);
            text_item.state = queued.state;
            if !queued.text.is_empty() {
                text_item.extend(&queued.text, &[], envelope);
            }
        }
        self.close_open_item(status);
    }

    fn seal_item(&mut self, text_item: &mut TextItem) -> Vec<u8> {
        if text_item.state.kind != Some("details") {
            return self.seal_reasoning(|_, out| text_item.put_sealed_members(out));
        }
        let mut textless = TextItem::new(text_item.kind, text_item.index, String::new());
        textless.state = std::mem::take(&mut text_item.state);
        self.seal_reasoning(|_, out| textless.put_sealed_members(out))
    }

    fn close_open_item(&mut self, status: Status) {
        let Some(mut text_item) = self.text_item.take() else { return };
        let is_sealed = text_item.kind == TextKind::Reasoning && status == Status::Completed;
        let sealed = is_sealed.then(|| self.seal_item(&mut text_item));
        text_item.shorten(&mut self.envelope);
        text_item.close_part(&mut self.envelope);
        self.deliver(text_item.index, text_item.item(status, self.phase(), sealed.as_deref()));
    }

    /// The upstream's call id, or a new one if that is empty or taken.
    pub fn claim_call_id(&mut self, given: &str) -> String {
        let mut id = given.to_owned();
        if id.is_empty() || self.call_ids.contains(given) {
            let trace_id = &self.envelope.trace_id;
            id = format!(
                "call_{}{:02x}",
                &trace_id[trace_id.len().saturating_sub(20)..],
                self.call_ids.len()
            );
        }
        self.call_ids.insert(id.clone());
        id
    }

    /// A call is certain, so the message before it is commentary.
    pub fn expect_call(&mut self) {
        self.has_call = true;
        if !self.queue.is_empty() {
            self.close_text_item(Status::Completed);
        }
    }

    /// For a built-in call, which has no valid item that a client would not run.
    pub fn leave_out_cut_call(&mut self) {
        self.expect_call();
        self.has_cut_call = true;
    }

    /// Returns the call's position in `calls`.
    pub fn start_call(
        &mut self,
        call_id: &str,
        name: &str,
        is_raw: bool,
        fitted: Vec<u8>,
    ) -> Option<usize> {
        if self.compacts {
            return None;
        }
        self.close_text_item(Status::Completed);
        let client_tool = self.tools.client_tool(name);
        let item_id = self.item_id(id_prefix(&client_tool));
        let mut call =
            OutputCall::new(self.envelope.output.len(), item_id, call_id, client_tool, is_raw);
        if !fitted.is_empty() {
            call.set_fitted(fitted, &mut self.envelope);
        }
        self.announce(call.item(Status::InProgress));
        self.calls.push(call);
        Some(self.calls.len() - 1)
    }

    /// Sends more of a call's arguments.
    pub fn extend_call(&mut self, call: Option<usize>, fragment: &str) {
        if let Some(position) = call.filter(|_| !fragment.is_empty()) {
            self.calls[position].extend(fragment, &mut self.envelope);
        }
    }

    /// Ends every item, and the response. An empty reason means that it is complete.
    pub fn close(&mut self, mut incomplete_reason: &str) {
        if self.compacts {
            return self.close_compaction(incomplete_reason);
        }
        // Some servers report a cut call as a finished one.
        if incomplete_reason.is_empty()
            && (self.has_cut_call || self.calls.iter().any(OutputCall::is_truncated))
        {
            incomplete_reason = "max_output_tokens";
        }
        let status =
            if incomplete_reason.is_empty() { Status::Completed } else { Status::Incomplete };
        let is_silent = self.calls.is_empty() && !self.has_message;
        for mut call in std::mem::take(&mut self.calls) {
            let is_last = call.index == self.envelope.output.len() - 1 && !self.has_cut_call;
            if status == Status::Incomplete
                && !call.is_built_in()
                && (is_last || call.is_truncated() || is_blank(&call.arguments))
            {
                call.cut(&mut self.envelope);
            } else {
                call.complete(&mut self.envelope);
                self.deliver(call.index, call.item(Status::Completed));
            }
        }
        self.close_text_item(status);
        if is_silent {
            let (text_item, envelope) = self.open(TextKind::Text);
            text_item.open_part(envelope);
            self.close_text_item(status);
        }
        self.envelope.incomplete_reason = incomplete_reason.into();
        self.envelope.finalize(status);
    }

    fn close_compaction(&mut self, incomplete_reason: &str) {
        if !incomplete_reason.is_empty() || self.summary.is_blank() {
            return self.abort_with_message("The model's summary was cut short or empty.");
        }
        let sealed = self.seal(self.summary_prefix, json!(r#"{"text":"#, self.summary, "}"));
        let item = json!(
            r#"{"type":"compaction","id":""#,
            self.item_id("cmp"),
            r#"","encrypted_content":""#,
            sealed,
            "\"}"
        );
        self.announce(item.clone());
        self.deliver(self.envelope.output.len() - 1, item);
        self.envelope.finalize(Status::Completed);
    }

    /// Fails the response. Open items get no `done` event.
    pub fn mark_failed(&mut self) {
        self.calls.drain(..).for_each(|call| call.cut(&mut self.envelope));
        if let Some(mut text_item) = self.text_item.take() {
            text_item.shorten(&mut self.envelope);
            self.envelope.output[text_item.index] =
                text_item.item(Status::Incomplete, self.phase(), None);
        }
        self.envelope.finalize(Status::Failed);
    }

    /// Frees the output.
    pub fn discard(&mut self) {
        (self.calls, self.text_item, self.queue, self.summary) = Default::default();
        (self.call_ids, self.logprobs) = Default::default();
        self.envelope.discard();
    }

    /// Fails the response. `cause` is an upstream-style error body.
    pub fn abort(&mut self, cause: impl AsRef<[u8]>) {
        let cause = cause.as_ref();
        self.mark_failed();
        self.envelope.cause = Some(cause[..cause.len().min(MAX_CAUSE)].into());
    }

    /// Fails the response for a fault that the gateway found in the reply.
    pub fn abort_with_message(&mut self, message: &str) {
        self.abort(json!(r#"{"error":{"message":"#, Quoted(message), "}}"));
    }
}
