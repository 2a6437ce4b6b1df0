//! One call's arguments, however the upstream splits, pads, repeats or restates them.
//!
//! A fragment that can only continue the text is passed on at once. From the first one that might
//! restate it, fragments are held until the reply ends, when the reading that gives valid JSON wins.

use std::collections::BTreeMap;

use crate::json::SPACE;
use crate::tape::{Document, Value};
use crate::text::{Quoted, put_list};

/// Finds where a JSON object closes, over any number of fragments.
#[derive(Default)]
struct Scanner {
    depth: i64,
    in_string: bool,
    is_escaped: bool,
}

impl Scanner {
    /// The position after the closing bracket, if this fragment has it.
    fn find_end(&mut self, text: &str) -> Option<usize> {
        for (at, byte) in text.bytes().enumerate() {
            match byte {
                _ if self.is_escaped => self.is_escaped = false,
                b'"' => self.in_string = !self.in_string,
                _ if self.in_string => self.is_escaped = byte == b'\\',
                b'{' | b'[' => self.depth += 1,
                b'}' | b']' => {
                    self.depth -= 1;
                    if self.depth <= 0 {
                        return Some(at + 1);
                    }
                }
                _ => {}
            }
        }
        None
    }
}

/// Joins fragments. `text` only ever grows, so what a client has seen of it stays true.
#[derive(Default)]
pub struct Arguments {
    pub text: String,
    pub is_closed: bool,
    /// `{}`, `""` or `null` came ahead of any text.
    pub has_placeholder: bool,
    scanner: Scanner,
    leading: String,
    previous: Option<String>,
    held: Vec<String>,
}

impl Arguments {
    /// Adds to `text` as much of the fragment as is certain.
    pub fn feed(&mut self, mut fragment: &str) {
        if fragment.is_empty() {
            return;
        }
        if self.text.is_empty() && self.held.is_empty() {
            let rest = skip_placeholders(fragment);
            if rest.is_empty() {
                self.has_placeholder |= !fragment.trim_matches(SPACE).is_empty();
                return self.leading.push_str(fragment);
            }
            if !rest.starts_with('{') {
                // Encoded twice, or a custom tool's bare text.
                return self.held.push(std::mem::take(&mut self.leading) + fragment);
            }
            fragment = rest;
        } else if !self.held.is_empty() || self.is_closed || self.is_ambiguous(fragment) {
            return self.held.push(fragment.into());
        }
        let end = self.scanner.find_end(fragment);
        self.is_closed = end.is_some();
        // A fragment that is the whole object is compared with `text`, and not held twice.
        let is_whole = self.text.is_empty() && end == Some(fragment.len());
        self.previous = (!is_whole).then(|| {
            let mut previous = self.previous.take().unwrap_or_default();
            fragment.clone_into(&mut previous);
            previous
        });
        let (certain, rest) = fragment.split_at(end.unwrap_or(fragment.len()));
        self.text.push_str(certain);
        if !rest.is_empty() {
            self.held.push(rest.into());
        }
    }

    /// Whether this fragment is all that has come, and is not a JSON object.
    pub fn holds_only(&self, fragment: &str) -> bool {
        self.text.is_empty() && self.held == [fragment]
    }

    fn previous(&self) -> &str {
        self.previous.as_ref().unwrap_or(&self.text)
    }

    fn is_ambiguous(&self, fragment: &str) -> bool {
        let is_split_placeholder = self.text == "{" && fragment.starts_with('}');
        // Plain text repeats itself often; JSON's punctuation seldom does.
        let is_repeat = fragment == self.previous()
            && fragment.len() > 1
            && fragment.contains('"')
            && !fragment.contains('\\');
        is_split_placeholder || is_repeat || self.starts_over(fragment)
    }

    fn starts_over(&self, fragment: &str) -> bool {
        if !fragment.trim_start_matches(SPACE).starts_with('{') {
            return false;
        }
        // Comparing only with text of a like size keeps the work linear.
        let is_near = self.text.len() <= 4 * fragment.len();
        fragment.len() >= 4 && self.text.starts_with(fragment)
            || is_near && remainder(&self.text, fragment).is_some()
    }

    /// Decides what the held fragments meant.
    pub fn finish(&mut self) {
        if self.held.is_empty() {
            return;
        }
        let plain = self.text.clone() + &self.held.concat();
        if skip_placeholders(&plain).is_empty() {
            self.has_placeholder = true;
            self.text.push_str(if self.text.is_empty() { "" } else { "}" });
        } else {
            let rest = self.choose(&plain);
            self.text.push_str(&rest);
        }
        self.held.clear();
    }

    fn choose(&self, plain: &str) -> String {
        let starts_over = |held: &String| !self.text.is_empty() && self.starts_over(held);
        let starts =
            [self.held.iter().rposition(starts_over), self.held.iter().position(starts_over)];
        let restarts: Vec<_> = starts.iter().flatten().map(|n| self.held[*n..].concat()).collect();
        let without_repeats = self.without_repeats();
        let readings = [plain, &without_repeats].into_iter().chain(restarts.iter().map(|r| &**r));
        readings
            .filter_map(single_object)
            .find_map(|found| remainder(&self.text, &found))
            // Nothing is valid: the call was cut, or is malformed, which the model should hear about.
            .or_else(|| remainder(&self.text, restarts.first().filter(|_| !self.is_closed)?))
            .unwrap_or_else(|| plain[self.text.len()..].into())
    }

    fn without_repeats(&self) -> String {
        let (mut text, mut previous) = (self.text.clone(), self.previous());
        for fragment in &self.held {
            previous = if fragment == previous { "" } else { fragment };
            text.push_str(previous);
        }
        text
    }
}

/// Whether a text is too short to restate another. Comparing them would not be linear.
pub fn is_far_shorter(text: &str, other: &str) -> bool {
    other.len() > 16 * text.len() + 4096
}

/// What `whole` adds to `start`, spacing aside; None if it begins otherwise.
pub fn remainder(start: &str, whole: &str) -> Option<String> {
    let exact = whole.strip_prefix(start).map(String::from);
    exact.or_else(|| without_spacing(whole).strip_prefix(&without_spacing(start)).map(String::from))
}

fn without_spacing(text: &str) -> String {
    let (mut in_string, mut is_escaped) = (false, false);
    let allow_or_drop = |character: &char| {
        if !std::mem::take(&mut is_escaped) {
            in_string ^= *character == '"';
            is_escaped = in_string && *character == '\\';
        }
        in_string || !SPACE.contains(character)
    };
    text.chars().filter(allow_or_drop).collect()
}

/// Equal for objects that differ only in spacing, escapes or the order of keys.
pub fn fingerprint(text: &str) -> Vec<u8> {
    let Some(document) = Document::object(text) else { return text.into() };
    let mut out = Vec::with_capacity(text.len());
    put_canonical(&mut out, document.root());
    out
}

fn put_canonical(out: &mut Vec<u8>, value: Value) {
    if value.is_object() {
        let mut members = BTreeMap::new();
        members.extend(value.members());
        put_list(out, "{", members, "}", |out, (key, member)| {
            put!(out, Quoted(key), ":");
            put_canonical(out, member);
        });
    } else if value.is_array() {
        put_list(out, "[", value.items(), "]", put_canonical);
    } else if value.is_string() {
        put!(out, Quoted(&value.string()));
    } else if let Some(number) = value.number().filter(|_| !value.is_integer()) {
        put!(out, number.to_string());
    } else {
        put!(out, value);
    }
}

fn skip_placeholders(mut text: &str) -> &str {
    loop {
        text = text.trim_start_matches(SPACE);
        let rest = (text.strip_prefix("\"\"").or_else(|| text.strip_prefix("null")))
            .or_else(|| text.strip_prefix('{')?.trim_start_matches(SPACE).strip_prefix('}'));
        match rest {
            Some(rest) => text = rest,
            None => return text,
        }
    }
}

/// The object that the text states, once or several times, and perhaps inside a string.
fn single_object(text: &str) -> Option<String> {
    let text = skip_placeholders(text);
    let quoted = text.starts_with('"').then(|| Document::parse(text).ok()).flatten();
    let inner = quoted.as_ref().map(|document| document.root().string());
    let text = inner.as_deref().map_or(text, |inner| inner.trim_start_matches(SPACE));
    let (first, mut rest) = text.split_at(Scanner::default().find_end(text)?);
    Document::object(first)?;
    let expected = fingerprint(first);
    loop {
        rest = skip_placeholders(rest);
        let Some(end) = Scanner::default().find_end(rest) else {
            return first.starts_with(rest).then(|| first.into());
        };
        if fingerprint(&rest[..end]) != expected {
            return None;
        }
        rest = &rest[end..];
    }
}
