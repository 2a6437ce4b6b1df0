//! Reads a Chat Completions reply, with every provider's departures from it.

use crate::builder::Builder;
use crate::call_tracker::{CallTracker, Fragment, arguments_of};
use crate::dialect::Dialect;
use crate::ending::{Ending, Meaning, fail_unreadable};
use crate::envelope::Status;
use crate::json::SPACE;
use crate::reply::ReplyReader;
use crate::tape::{Document, Value};
use crate::text::{Members, Text};
use crate::text_item::TextKind;
use crate::think_tags::ThinkTags;

const REASONING: [&str; 4] = ["reasoning_content", "reasoning", "reasoning_text", "thinking"];

/// The text so far of one member, against which a restatement of it is checked.
#[derive(Default)]
struct StreamedText {
    decoded: String,
    /// What follows `decoded`. Most streams never need it decoded.
    recent: Text<'static>,
}

impl StreamedText {
    /// The part of `text` that the client lacks.
    fn take<'a>(&mut self, mut text: Text<'a>, restates: bool) -> Text<'a> {
        if restates {
            self.decoded.push_str(&std::mem::take(&mut self.recent).decode());
            let (known, whole) = (&self.decoded, text.decode());
            // Comparing only with text of a like size keeps the work linear.
            if known.len() <= 2 * whole.len() {
                if let Some(rest) = whole.strip_prefix(known) {
                    text = Text::plain(rest);
                } else if whole.trim_matches(SPACE) == known.trim_matches(SPACE) {
                    text = Text::default();
                }
            }
        }
        self.recent.push(&text);
        text
    }
}

/// Reads every choice: only one is asked for, but some servers spread it over several.
pub struct ChatReader {
    tags: ThinkTags,
    calls: CallTracker,
    ending: Ending,
    content: StreamedText,
    reasoning: StreamedText,
    refusal: StreamedText,
    citations: Vec<u8>,
    saw_choice: bool,
    saw_details: bool,
    saw_annotations: bool,
}

/// The name of output that cannot be delivered.
type Undeliverable = String;

impl ReplyReader for ChatReader {
    fn event(&mut self, event: Value, builder: &mut Builder) {
        self.read(event, false, builder);
    }

    fn whole(&mut self, body: Value, builder: &mut Builder) {
        self.read(body, true, builder);
    }

    fn finish(&mut self, builder: &mut Builder, is_terminated: bool) {
        // Snowflake never gives a reason, so a stream's `[DONE]` stands in for one.
        if self.ending.reason.is_empty() && !(is_terminated && self.saw_choice) {
            return;
        }
        self.tags.flush(builder);
        if !self.citations.is_empty()
            && let Ok(urls) = Document::parse(&self.citations)
        {
            urls.root().items().for_each(|url| builder.cite(&url.text(), &url.text(), 0, 0));
        }
        (self.content, self.reasoning, self.refusal) = Default::default(); // closing needs the room
        self.ending.close(&mut self.calls, builder);
    }
}

impl ChatReader {
    pub fn new(dialect: &Dialect) -> Self {
        Self {
            tags: ThinkTags::new(dialect.quirks.think_tags),
            calls: CallTracker::new(false),
            ending: Ending::new(&dialect.vocabulary, "finish_reason"),
            content: StreamedText::default(),
            reasoning: StreamedText::default(),
            refusal: StreamedText::default(),
            citations: Vec::new(),
            saw_choice: false,
            saw_details: false,
            saw_annotations: false,
        }
    }

    fn read(&mut self, event: Value, is_whole: bool, builder: &mut Builder) {
        let [choices, usage, groq, tier, citations] =
            event.get_all(["choices", "usage", "x_groq", "service_tier", "citations"]);
        let choice = choices.items().next().unwrap_or_else(Value::absent);
        let usage = usage.filled().or_else(|| choice.get("usage").filled());
        if let Some(usage) = usage.or_else(|| groq.get("usage").filled()) {
            builder.envelope.meter.read_openai(usage);
        }
        builder.envelope.meter.read_tier(tier);
        if citations.items().next().is_some() {
            citations.raw().clone_into(&mut self.citations);
        }
        for choice in choices.items().filter(|choice| choice.is_object()) {
            if builder.envelope.status == Status::InProgress {
                if let Some(logprobs) = &mut builder.logprobs {
                    builder.envelope.other_bytes +=
                        logprobs.add(choice.get("logprobs").get("content"));
                }
                self.choice(choice, is_whole, builder);
                if let Some(late) = builder.logprobs.as_mut().map(|logprobs| logprobs.end_choice())
                {
                    builder.write_late_logprobs(&late);
                }
            }
        }
    }

    fn choice(&mut self, choice: Value, is_whole: bool, builder: &mut Builder) {
        self.saw_choice = true;
        let [reason, native_reason, error, mut delta, mut message, text] = choice.get_all([
            "finish_reason",
            "native_finish_reason",
            "error",
            "delta",
            "message",
            "text",
        ]);
        self.ending.record(reason, Meaning::Failed);
        self.ending.record(native_reason, Meaning::None);
        if error.is_filled() && !error.is_array() {
            return builder.abort(json!(r#"{"error":"#, error, "}"));
        }
        if is_whole && message.filled().is_some() {
            (delta, message) = (message, delta);
        }
        let mut read = self.message(choice, delta, is_whole, None, builder);
        if message.filled().is_some() && read.is_ok() {
            read = self.message(choice, message, true, Some(delta), builder);
        }
        let text = text.text();
        if !text.is_empty() && ![delta, message].iter().any(|one| one.get("content").is_filled()) {
            self.write_content(text, false, builder);
        }
        if let Err(undeliverable) = read {
            fail_unreadable(&undeliverable, builder);
        } else if self.ending.unread.is_empty() && !builder.has_answer() {
            self.ending.unread = self.unread(choice, delta, message).into();
        }
    }

    fn unread<'a>(&self, choice: Value<'a>, delta: Value<'a>, message: Value<'a>) -> &'a str {
        for key in ["delta", "message"] {
            if !choice.get(key).is_object() && choice.get(key).is_filled() {
                return key;
            }
        }
        if choice.get("content").is_filled() || choice.get("tool_calls").is_filled() {
            return "choices";
        }
        let mut members = choice.members().chain(delta.members()).chain(message.members());
        members.find(|(key, value)| self.is_unread(key, *value)).map_or("", |(key, _)| key)
    }

    fn is_unread(&self, key: &str, value: Value) -> bool {
        match key {
            _ if !value.is_filled() => false,
            _ if matches!(key, "text" | "refusal") || REASONING.contains(&key) => {
                !value.is_string()
            }
            "tool_calls" | "function_call" => value.is_string(),
            _ => !self.ending.vocabulary.chat_members.iter().any(|known| known == key),
        }
    }

    /// Reads a delta or a message; one that comes `beside` a delta may restate earlier ones.
    fn message(
        &mut self,
        choice: Value,
        message: Value,
        is_whole: bool,
        beside: Option<Value>,
        builder: &mut Builder,
    ) -> Result<(), Undeliverable> {
        let (restates, content) = (beside.is_some(), message.get("content"));
        // Nearly every chunk is text alone, which needs none of the look-ups below.
        if !restates && content.is_string() && message.members().count() == 1 {
            self.write_content(content.text(), false, builder);
            return Ok(());
        }
        if beside.and_then(reasoning_key).is_none() {
            self.read_reasoning(message, restates, builder);
        }
        if !beside.is_some_and(|delta| delta.get("content").is_filled()) {
            let single = (content.is_filled() && !content.is_array()).then_some(content);
            for part in content.items().chain(single) {
                self.read_part(part, restates, builder)?;
            }
        }
        builder
            .write(TextKind::Refusal, &self.refusal.take(message.get("refusal").text(), restates));
        if !(restates && self.saw_annotations) {
            for annotation in message.get("annotations").items() {
                self.saw_annotations = true;
                let cited = annotation.get("url_citation");
                let offset = |key| cited.get(key).count().unwrap_or(0);
                let (url, title) = (cited.get("url").text(), cited.get("title").text());
                builder.cite(&url, &title, offset("start_index"), offset("end_index"));
            }
        }
        self.read_calls(choice, message, is_whole, restates, builder);
        let mut media = self.ending.vocabulary.chat_media.iter();
        media.find(|key| message.get(key).is_filled()).map_or(Ok(()), |key| Err(key.clone()))
    }

    fn read_calls(
        &mut self,
        choice: Value,
        message: Value,
        is_whole: bool,
        restates: bool,
        builder: &mut Builder,
    ) {
        let mut entries = call_entries(message).enumerate().peekable();
        if entries.peek().is_none() {
            return;
        }
        self.tags.flush(builder);
        if let Some(logprobs) = &mut builder.logprobs {
            logprobs.note_other();
        }
        // The offset keeps the choices' call indexes apart.
        let offset = choice.get("index").count().unwrap_or(0) << 32;
        while let Some((position, entry)) = entries.next() {
            let mut fragment = fragment(entry);
            let is_one_of_several = position > 0 || entries.peek().is_some();
            let is_listed = is_whole || fragment.index.is_none() && is_one_of_several;
            if is_listed && !fragment.name.is_empty() {
                fragment.index = Some(position as u64);
            }
            fragment.index = fragment.index.map(|index| index + offset);
            if restates {
                self.calls.restate(position, &fragment, builder);
            } else {
                self.calls.add(&fragment, builder);
            }
        }
    }

    fn read_reasoning(&mut self, message: Value, restates: bool, builder: &mut Builder) {
        let key = reasoning_key(message);
        if let Some(key) = key {
            let text = self.reasoning.take(message.get(key).text(), restates);
            builder
                .write_reasoning(if key == "reasoning_content" { key } else { "reasoning" }, &text);
        }
        if restates && self.saw_details {
            return;
        }
        for detail in message.get("reasoning_details").items().filter(|detail| detail.is_object()) {
            self.saw_details = true;
            builder.envelope.other_bytes += detail.get("text").raw().len(); // it is kept twice
            if key.is_none() {
                let text = detail.get("text").text().or(detail.get("summary").text());
                builder.write_reasoning("details", &self.reasoning.take(text, restates));
            }
            if let Some(state) = builder.reasoning_state() {
                merge_detail(&mut state.details, detail);
            }
        }
    }

    fn read_part(
        &mut self,
        part: Value,
        restates: bool,
        builder: &mut Builder,
    ) -> Result<(), Undeliverable> {
        if part.is_string() {
            self.write_content(part.text(), restates, builder);
            return Ok(());
        }
        let (kind, thinking) = (part.get("type").string(), part.get("thinking"));
        let mut text = part.get("text").text();
        let mut reasoning = thinking.text();
        thinking.items().for_each(|piece| reasoning.push(&piece.get("text").text()));
        match &*kind {
            "thinking" | "reasoning" | "reasoning_text" => {
                reasoning =
                    reasoning.or(std::mem::take(&mut text)).or(part.get("reasoning").text());
            }
            "refusal" => {
                let refusal = self.refusal.take(part.get("refusal").text(), restates);
                builder.write(TextKind::Refusal, &refusal);
            }
            "text" | "output_text" | "reference" => {}
            _ if !text.is_empty() || !reasoning.is_empty() => {}
            "" if !part.is_filled() || part.get("text").exists() || thinking.exists() => {}
            "" => return Err("content".into()),
            _ => return Err(kind.into()),
        }
        builder.write_reasoning("parts", &self.reasoning.take(reasoning, restates));
        self.write_content(text, restates, builder);
        Ok(())
    }

    fn write_content(&mut self, text: Text, restates: bool, builder: &mut Builder) {
        if !text.is_empty() {
            self.tags.feed(&self.content.take(text, restates), builder);
        }
    }
}

fn reasoning_key(message: Value) -> Option<&'static str> {
    REASONING.into_iter().find(|key| !message.get(key).text().is_empty())
}

/// Servers that send both forms repeat the first call in the legacy `function_call`.
fn call_entries(message: Value<'_>) -> impl Iterator<Item = Value<'_>> {
    let list = message.get("tool_calls");
    let single = || list.filled().or_else(|| message.get("function_call").filled());
    list.items().chain(if list.items().next().is_some() { None } else { single() })
}

fn fragment(entry: Value<'_>) -> Fragment<'_> {
    let function = entry.get("function").filled();
    let custom = if function.is_some() { None } else { entry.get("custom").filled() };
    let body = function.or(custom).unwrap_or(entry);
    Fragment {
        index: entry.get("index").count(),
        id: entry.get("id").string(),
        name: body.get("name").string(),
        arguments: arguments_of(body.get(if custom.is_some() { "input" } else { "arguments" })),
        is_raw: custom.is_some(),
        extra: entry.get("extra_content").filled().map(Value::raw),
        ..Fragment::default()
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
