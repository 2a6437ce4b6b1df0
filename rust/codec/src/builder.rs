//! Output items: their ids, the order of their events, and how a reply ends.
//!
//! Calls stay open until the reply's outcome is known, because a client runs a call when it is done.

use std::collections::{HashMap, HashSet};

use crate::calls::Call;
use crate::envelope::{Envelope, Status};
use crate::json::is_blank;
use crate::passage::{Passage, Prose, ReasoningState};
use crate::seal::{COVERING, REASONING, SUMMARY, Sealer};
use crate::text::{Quoted, Text};
use crate::tools::{Form, Origin};

pub struct Builder {
    pub envelope: Envelope,
    pub compacts: bool,
    pub calls: Vec<Call>,
    sealer: Sealer,
    issuer: String,
    origins: HashMap<String, Origin>,
    summary_prefix: &'static str,
    summary: Text<'static>,
    passage: Option<Passage>,
    call_ids: HashSet<String>,
    has_message: bool,
}

impl Builder {
    pub fn new(
        envelope: Envelope,
        sealer: Sealer,
        issuer: &str,
        origins: HashMap<String, Origin>,
        compacts: bool,
        covering: bool,
    ) -> Self {
        Self {
            envelope,
            compacts,
            calls: Vec::new(),
            sealer,
            issuer: issuer.into(),
            origins,
            summary_prefix: if covering { COVERING } else { SUMMARY },
            summary: Text::default(),
            passage: None,
            call_ids: HashSet::new(),
            has_message: false,
        }
    }

    /// Holds the turn's id, so that the store finds an item without an index.
    fn item_id(&self, prefix: &str) -> String {
        format!("{prefix}_{}{:02x}", self.envelope.turn_id, self.envelope.output.len())
    }

    fn announce(&mut self, item: Vec<u8>) {
        self.envelope.output.push(item);
        self.envelope.emit_item("response.output_item.added", self.envelope.output.len() - 1);
    }

    fn deliver(&mut self, index: usize, item: Vec<u8>) {
        self.envelope.output[index] = item;
        self.envelope.emit_item("response.output_item.done", index);
    }

    fn open(&mut self, kind: Prose) -> (&mut Passage, &mut Envelope) {
        if self.passage.as_ref().is_none_or(|passage| passage.kind != kind) {
            self.end_passage(Status::Completed);
            self.has_message |= kind != Prose::Reasoning;
            let item_id = self.item_id(if kind == Prose::Reasoning { "rs" } else { "msg" });
            let passage = Passage::new(kind, self.envelope.output.len(), item_id);
            self.announce(passage.item(Status::InProgress, None));
            self.passage = Some(passage);
        }
        (self.passage.as_mut().expect("just opened"), &mut self.envelope)
    }

    pub fn write(&mut self, kind: Prose, text: &Text) {
        if text.is_empty() {
            return;
        }
        self.envelope.written += text.bytes().len();
        if !self.compacts {
            let (passage, envelope) = self.open(kind);
            passage.extend(text, envelope);
        } else if kind == Prose::Text {
            self.summary.push(text);
        }
    }

    /// `spelling` is how the upstream wrote the text, and so how it gets it back.
    pub fn think(&mut self, spelling: &'static str, text: &Text) {
        if !text.is_empty() {
            self.write(Prose::Reasoning, text);
            if let Some(state) = self.reasoning_state() {
                state.kind.get_or_insert(spelling);
            }
        }
    }

    pub fn reasoning_state(&mut self) -> Option<&mut ReasoningState> {
        (!self.compacts).then(|| &mut self.open(Prose::Reasoning).0.state)
    }

    /// `members` each have a comma before them.
    pub fn seal_reasoning(&self, members: &[u8]) -> String {
        self.sealer.seal(REASONING, json!(r#"{"issuer":"#, Quoted(&self.issuer), members, "}"))
    }

    pub fn cite(&mut self, url: &Text, title: &Text, start: u64, end: u64) {
        if let Some(passage) =
            self.passage.as_mut().filter(|passage| passage.kind == Prose::Text && !url.is_empty())
        {
            let mut note = json!(r#"{"type":"url_citation","url":"#, url, r#","title":"#, title);
            put!(&mut note, r#","start_index":"#, start, r#","end_index":"#, end, "}");
            passage.annotate(note, &mut self.envelope);
        }
    }

    pub fn end_passage(&mut self, status: Status) {
        let Some(passage) = self.passage.take() else { return };
        passage.close_part(&mut self.envelope);
        let is_sealed = passage.kind == Prose::Reasoning && status == Status::Completed;
        let sealed = is_sealed.then(|| self.seal_reasoning(&passage.sealed_members()));
        self.deliver(passage.index, passage.item(status, sealed.as_deref()));
    }

    pub fn claim_call_id(&mut self, given: &str) -> String {
        let mut id = given.to_owned();
        if id.is_empty() || self.call_ids.contains(given) {
            let turn_id = &self.envelope.turn_id;
            id = format!(
                "call_{}{:02x}",
                &turn_id[turn_id.len().saturating_sub(20)..],
                self.call_ids.len()
            );
        }
        self.call_ids.insert(id.clone());
        id
    }

    /// Returns the call's position in `calls`.
    pub fn start_call(&mut self, call_id: &str, name: &str) -> Option<usize> {
        if self.compacts {
            return None;
        }
        self.end_passage(Status::Completed);
        let plain = || Origin { form: Form::Function, namespace: String::new(), name: name.into() };
        let origin = self.origins.get(name).cloned().unwrap_or_else(plain);
        let item_id = self.item_id(match origin.form {
            Form::Function => "fc",
            Form::Custom => "ctc",
            Form::Search => "tsc",
        });
        let call = Call::new(self.envelope.output.len(), item_id, call_id, origin);
        self.announce(call.item(Status::InProgress));
        self.calls.push(call);
        Some(self.calls.len() - 1)
    }

    pub fn extend_call(&mut self, call: Option<usize>, fragment: &str) {
        if let Some(position) = call.filter(|_| !fragment.is_empty()) {
            self.envelope.written += fragment.len();
            self.calls[position].extend(fragment, &mut self.envelope);
        }
    }

    pub fn close(&mut self, mut incomplete_reason: &str) {
        if self.compacts {
            return self.close_compaction(incomplete_reason);
        }
        // Some servers report a cut call as a finished one.
        if incomplete_reason.is_empty() && self.calls.iter().any(Call::is_cut) {
            incomplete_reason = "max_output_tokens";
        }
        let status =
            if incomplete_reason.is_empty() { Status::Completed } else { Status::Incomplete };
        let is_silent = self.calls.is_empty() && !self.has_message;
        for mut call in std::mem::take(&mut self.calls) {
            let is_last = call.index == self.envelope.output.len() - 1;
            if status == Status::Incomplete
                && (is_last || call.is_cut() || is_blank(&call.arguments))
            {
                self.envelope.output[call.index] = call.item(status);
            } else {
                call.complete(&mut self.envelope);
                self.deliver(call.index, call.item(Status::Completed));
            }
        }
        self.end_passage(status);
        if is_silent {
            let (passage, envelope) = self.open(Prose::Text);
            passage.open_part(envelope);
            self.end_passage(status);
        }
        self.envelope.incomplete_reason = incomplete_reason.into();
        self.envelope.settle(status);
    }

    fn close_compaction(&mut self, incomplete_reason: &str) {
        if !incomplete_reason.is_empty() || self.summary.is_blank() {
            return self.break_off("The model's summary was cut short or empty.");
        }
        let sealed = self.sealer.seal(self.summary_prefix, json!(r#"{"text":"#, self.summary, "}"));
        let item = json!(
            r#"{"type":"compaction","id":""#,
            self.item_id("cmp"),
            r#"","encrypted_content":""#,
            sealed,
            "\"}"
        );
        self.announce(item.clone());
        self.deliver(self.envelope.output.len() - 1, item);
        self.envelope.settle(Status::Completed);
    }

    /// Fails the response. Open items get no `done` event.
    pub fn abandon(&mut self) {
        for call in self.calls.drain(..) {
            self.envelope.output[call.index] = call.item(Status::Incomplete);
        }
        if let Some(passage) = self.passage.take() {
            self.envelope.output[passage.index] = passage.item(Status::Incomplete, None);
        }
        self.envelope.settle(Status::Failed);
    }

    pub fn abort(&mut self, cause: Vec<u8>) {
        self.abandon();
        self.envelope.cause = Some(cause);
    }

    pub fn break_off(&mut self, message: &str) {
        self.abort(json!(r#"{"error":{"message":"#, Quoted(message), "}}"));
    }
}
