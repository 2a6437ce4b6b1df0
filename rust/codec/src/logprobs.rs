//! Finds which of a Chat reply's tokens make up its output text.
//!
//! Servers also list the tokens of reasoning, tags and calls, and may list a token in an earlier or
//! a later chunk than its text. So the text is looked for in what the tokens spell.

use std::collections::VecDeque;
use std::ops::Range;

use memchr::memmem;

use crate::tape::Value;
use crate::text::put_list;

/// OpenAI's value for a token that is too unlikely to have one.
const UNLIKELY: &[u8] = b"-9999.0";
const KEY: &[u8] = br#""logprob":"#;

/// Servers written in Python may send numbers that JSON does not have.
pub fn without_infinities(data: &[u8]) -> Vec<u8> {
    let (mut out, mut copied) = (Vec::with_capacity(data.len()), 0);
    for key in memmem::find_iter(data, KEY) {
        let at = key + KEY.len() + usize::from(data.get(key + KEY.len()) == Some(&b' '));
        let mut words = ["-Infinity", "NaN"].into_iter();
        if let Some(word) = words.find(|word| data[at..].starts_with(word.as_bytes())) {
            put!(&mut out, data[copied..at], "null");
            copied = at + word.len();
        }
    }
    put!(&mut out, data[copied..]);
    out
}

fn tokens_in(entries: Value<'_>) -> impl Iterator<Item = Value<'_>> {
    entries.items().filter(|entry| entry.get("token").is_string())
}

/// Writes an entry but for its closing brace, and returns its bytes.
fn put_members(out: &mut Vec<u8>, entry: Value) -> Vec<u8> {
    let [token, value, bytes] = entry.get_all(["token", "logprob", "bytes"]);
    let spelled = bytes.items().map(|byte| u8::try_from(byte.count()?).ok());
    let spelled = spelled.collect::<Option<Vec<u8>>>().unwrap_or_default();
    let value = value.number().map_or(UNLIKELY, |_| value.raw());
    put!(out, r#"{"token":"#, token, r#","logprob":"#, value);
    put_list(out, r#","bytes":["#, &spelled, "]", |out, byte| put!(out, u64::from(*byte)));
    spelled
}

/// The tokens that have not yet been matched with text.
#[derive(Default)]
pub struct Logprobs {
    /// The alternatives to keep.
    top: usize,
    /// Each one's span in `spelled`, and its JSON.
    tokens: VecDeque<(Range<usize>, Vec<u8>)>,
    spelled: Vec<u8>,
    /// How much of `spelled` has been matched or passed over.
    cursor: usize,
    /// Text that came ahead of its tokens.
    unmatched: Vec<u8>,
    is_in_text: bool,
    /// The current choice has output that is not text.
    has_other: bool,
    had_other: bool,
}

impl Logprobs {
    pub fn new(top: usize) -> Self {
        Self { top, ..Self::default() }
    }

    fn is_spent(&self) -> bool {
        self.tokens.is_empty() && self.cursor == self.spelled.len()
    }

    /// Takes a choice's tokens, before its output is read. Returns the bytes that it keeps.
    pub fn add(&mut self, entries: Value) -> usize {
        if self.is_spent() {
            self.clear();
        }
        let mut size = 0;
        for entry in tokens_in(entries) {
            let (mut written, start) = (Vec::new(), self.spelled.len());
            match put_members(&mut written, entry) {
                bytes if bytes.is_empty() => put!(&mut self.spelled, entry.get("token").string()),
                bytes => self.spelled.extend(bytes),
            }
            let others = tokens_in(entry.get("top_logprobs")).take(self.top);
            put_list(&mut written, r#","top_logprobs":["#, others, "]}", |out, other| {
                put_members(out, other);
                out.push(b'}');
            });
            size += written.len();
            self.tokens.push_back((start..self.spelled.len(), written));
        }
        size
    }

    /// The current choice has reasoning, a refusal or a call.
    pub fn note_other(&mut self) {
        (self.has_other, self.had_other) = (true, true);
    }

    /// Returns the tokens that came after their text, joined by commas.
    pub fn end_choice(&mut self) -> Vec<u8> {
        if self.has_other {
            self.clear();
            (self.unmatched, self.has_other, self.is_in_text) = Default::default();
        }
        if self.unmatched.is_empty() { Vec::new() } else { self.take("") }
    }

    fn clear(&mut self) {
        (self.tokens, self.spelled, self.cursor) = Default::default();
    }

    /// The tokens of the next output text, joined by commas. Those before it are forgotten.
    pub fn take(&mut self, text: &str) -> Vec<u8> {
        put!(&mut self.unmatched, text);
        let mut taken = Vec::new();
        if self.is_spent() {
            return taken;
        }
        let text = std::mem::take(&mut self.unmatched);
        let Range { start, end } = self.locate(&text);
        (self.cursor, self.is_in_text) = (end, true);
        // Tokens that spell nothing have no place to tell them by.
        let is_due = |span: &Range<usize>| span.start < end || self.spelled.is_empty();
        let count = self.tokens.iter().take_while(|(span, _)| is_due(span)).count();
        let due = self.tokens.drain(..count);
        let due = due.filter(|(span, _)| span.end > start || span.start == start);
        put_list(&mut taken, "", due, "", |out, (_, written)| put!(out, written));
        taken
    }

    fn locate(&self, text: &[u8]) -> Range<usize> {
        let (start, mut end) = (self.cursor, self.spelled.len());
        if let Some((last, _)) = self.tokens.back()
            && self.spelled.ends_with(b">")
            && !text.ends_with(b">")
            && self.spelled[last.start..].starts_with(b"<")
        {
            end = last.start; // such as <|im_end|>
        }
        let spelled = &self.spelled[start..end];
        let found = if self.is_in_text || !self.had_other && spelled.starts_with(text) {
            memmem::find(spelled, text)
        } else {
            memmem::rfind(spelled, text) // reasoning may quote the answer
        };
        match found {
            Some(found) => start + found..start + found + text.len(),
            // The server spells tokens in a way of its own.
            None if self.has_other => end.saturating_sub(text.len()).max(start)..end,
            None => start..end,
        }
    }
}
