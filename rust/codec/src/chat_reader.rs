//! Reads a Chat Completions reply, with every provider's departures from it.

use std::collections::HashMap;

use crate::builder::Builder;
use crate::passage::Prose;
use crate::reply::Reader;
use crate::tape::{Document, Value};
use crate::text::{Compact, Members};
use crate::think_tags::ThinkTags;

/// A call as the upstream numbers it. It is announced once it has a name.
#[derive(Default)]
struct Slot {
    upstream_id: String,
    call_id: String,
    call: Option<usize>,
    early: String,
    extra: Option<Vec<u8>>,
}

pub struct ChatReader {
    tags: ThinkTags,
    slots: Vec<Slot>,
    by_index: HashMap<Option<u64>, usize>,
    by_id: HashMap<(Option<u64>, String), usize>,
    citations: Vec<u8>,
    saw_choice: bool,
    finish: String,
}

impl Reader for ChatReader {
    fn event(&mut self, event: Value, builder: &mut Builder) {
        self.read(event, false, builder);
    }

    fn whole(&mut self, body: Value, builder: &mut Builder) {
        self.read(body, true, builder);
    }

    fn finish(&mut self, builder: &mut Builder, said_done: bool) {
        let reason = match &*self.finish {
            "error" | "abort" | "insufficient_system_resource" => {
                return builder.break_off(&format!(
                    "The upstream stopped with finish_reason '{}'.",
                    self.finish
                ));
            }
            "" if !(said_done && self.saw_choice) => return,
            "length" | "model_length" => "max_output_tokens",
            "content_filter" => "content_filter",
            _ => "",
        };
        if reason.is_empty()
            && self.slots.iter().any(|slot| slot.call_id.is_empty() && !slot.early.is_empty())
        {
            return builder.break_off("The upstream sent a tool call without a name.");
        }
        self.tags.flush(builder);
        if !self.citations.is_empty()
            && let Ok(urls) = Document::parse(&self.citations)
        {
            urls.root().items().for_each(|url| builder.cite(&url.text(), &url.text(), 0, 0));
        }
        builder.close(reason);
    }
}

impl ChatReader {
    pub fn new(think_tags: bool) -> Self {
        let (slots, by_index, by_id, citations, finish) = Default::default();
        Self {
            tags: ThinkTags::new(think_tags),
            slots,
            by_index,
            by_id,
            citations,
            saw_choice: false,
            finish,
        }
    }

    fn read(&mut self, event: Value, whole: bool, builder: &mut Builder) {
        let choice = event.get("choices").items().next().unwrap_or_else(Value::absent);
        let usage = event.get("usage").filled().or_else(|| choice.get("usage").filled());
        if let Some(usage) = usage.or_else(|| event.get("x_groq").get("usage").filled()) {
            builder.envelope.meter.read_openai(usage);
        }
        builder.envelope.meter.read_tier(event);
        let citations = event.get("citations");
        if citations.items().next().is_some() {
            citations.raw().clone_into(&mut self.citations);
        }
        if !choice.is_object() {
            return;
        }
        self.saw_choice = true;
        let finish = choice.get("finish_reason").string();
        if !finish.is_empty() {
            self.finish = finish.into();
        }
        if let Some(error) = choice.get("error").filled() {
            builder.abort(json!(r#"{"error":"#, error, "}"));
        } else {
            self.delta(choice.get(if whole { "message" } else { "delta" }), whole, builder);
        }
    }

    fn delta(&mut self, delta: Value, whole: bool, builder: &mut Builder) {
        let spelling = if delta.get("reasoning_content").text().is_empty() {
            "reasoning"
        } else {
            "reasoning_content"
        };
        let reasoning = delta.get(spelling).text();
        builder.think(spelling, &reasoning);
        for detail in delta.get("reasoning_details").items().filter(|detail| detail.is_object()) {
            if reasoning.is_empty() {
                builder
                    .think("details", &detail.get("text").text().or(detail.get("summary").text()));
            }
            if let Some(state) = builder.reasoning_state() {
                merge_detail(&mut state.details, detail);
            }
        }
        let content = delta.get("content");
        self.tags.feed(&content.text(), builder);
        for part in content.items() {
            part.get("thinking")
                .items()
                .for_each(|thought| builder.think("parts", &thought.get("text").text()));
            builder.write(Prose::Text, &part.get("text").text());
        }
        builder.write(Prose::Refusal, &delta.get("refusal").text());
        for cited in
            delta.get("annotations").items().map(|annotation| annotation.get("url_citation"))
        {
            let offset = |key| cited.get(key).count().unwrap_or(0);
            builder.cite(
                &cited.get("url").text(),
                &cited.get("title").text(),
                offset("start_index"),
                offset("end_index"),
            );
        }
        for fragment in delta.get("tool_calls").items() {
            self.tags.flush(builder);
            self.fragment(fragment, whole, builder);
        }
    }

    fn fragment(&mut self, fragment: Value, whole: bool, builder: &mut Builder) {
        let function = fragment.get("function");
        let (name, given) = (function.get("name").string(), function.get("arguments"));
        let mut arguments =
            given.filled().map_or_else(|| given.string(), |object| Compact(object).string().into());
        let (index, upstream_id) = (fragment.get("index").count(), fragment.get("id").string());
        let found =
            if whole { None } else { self.find(index, &upstream_id, &name, &arguments, builder) };
        let position = found.unwrap_or_else(|| {
            self.slots.push(Slot::default());
            self.slots.len() - 1
        });
        let slot = &mut self.slots[position];
        for key in [index, None] {
            self.by_index.insert(key, position);
            if !upstream_id.is_empty() {
                slot.upstream_id = upstream_id.to_string();
                self.by_id.insert((key, upstream_id.to_string()), position);
            }
        }
        if let Some(extra) = fragment.get("extra_content").filled() {
            slot.extra = Some(extra.raw().into());
        }
        let is_new = !name.is_empty() && slot.call_id.is_empty();
        if is_new {
            slot.call_id = builder.claim_call_id(&slot.upstream_id);
        }
        if slot.call_id.is_empty() {
            return slot.early.push_str(&arguments);
        }
        // Gemini's signature, which a reasoning item carries back.
        if let Some(extra) = slot.extra.take()
            && let Some(state) = builder.reasoning_state()
        {
            state.extras.set(slot.call_id.clone(), extra);
        }
        if is_new {
            slot.call = builder.start_call(&slot.call_id, &name);
            arguments = (std::mem::take(&mut slot.early) + &arguments).into();
        }
        builder.extend_call(slot.call, &arguments);
    }

    fn find(
        &self,
        index: Option<u64>,
        upstream_id: &str,
        name: &str,
        arguments: &str,
        builder: &Builder,
    ) -> Option<usize> {
        let position = *self.by_index.get(&index)?;
        let slot = &self.slots[position];
        if !upstream_id.is_empty()
            && !slot.upstream_id.is_empty()
            && slot.upstream_id != upstream_id
        {
            let known = self.by_id.get(&(index, upstream_id.into())).copied();
            // Some servers mint an id for every fragment; only a name starts a call.
            return known.or((name.is_empty() && !slot.call_id.is_empty()).then_some(position));
        }
        if !name.is_empty()
            && arguments.starts_with('{')
            && let Some(call) = slot.call.map(|call| &builder.calls[call])
            && call.arguments.ends_with('}')
            && !call.is_cut()
        {
            return None; // a second whole call under the same index
        }
        Some(position)
    }
}

/// OpenRouter wants whole blocks back, and streams the readable ones in fragments.
fn merge_detail(details: &mut Vec<Members<'static>>, fragment: Value) {
    let (kind, index) = (fragment.get("type"), fragment.get("index"));
    let same = |last: &Members, key, value: Value| {
        last.0.get(key).map_or(&b"null"[..], |raw| raw) == value.raw()
    };
    let continues = matches!(&*kind.string(), "reasoning.text" | "reasoning.summary")
        && details
            .last()
            .is_some_and(|last| same(last, "type", kind) && same(last, "index", index));
    if !continues {
        details.push(Members::default());
    }
    let last = details.last_mut().expect("just pushed");
    for (key, value) in fragment.members() {
        let earlier = last.0.get_mut(key).filter(|raw| continues && raw.starts_with(b"\""));
        if let (Some(earlier), "text" | "summary", true) = (earlier, key, value.is_string()) {
            earlier.to_mut().pop();
            put!(earlier.to_mut(), value.raw()[1..]);
        } else if !continues
            || value.is_given() && (value.raw() != b"\"\"" || matches!(key, "text" | "summary"))
        {
            last.set(key.to_owned(), value.raw().to_vec());
        }
    }
}
