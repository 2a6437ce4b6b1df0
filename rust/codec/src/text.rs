//! Writing JSON from fragments that are already JSON.

use std::borrow::Cow;

use indexmap::IndexMap;
use jiter::Jiter;

use crate::json::{escape_overhead, is_blank, unit_at};
use crate::tape::Value;

/// Appends each piece to a buffer. A `str` goes in verbatim; `Quoted` and `Text` become strings.
macro_rules! put {
    ($out:expr, $($piece:expr),+ $(,)?) => {{
        #[allow(unused_imports)]
        use $crate::text::Put;
        let out: &mut Vec<u8> = $out;
        $(($piece).put(out);)+
    }};
}

/// `put!` into a new buffer.
macro_rules! json {
    ($($piece:expr),+ $(,)?) => {{
        let mut buffer = Vec::with_capacity(128);
        put!(&mut buffer, $($piece),+);
        buffer
    }};
}

/// Something that `put!` can append to a buffer.
pub trait Put {
    fn put(&self, out: &mut Vec<u8>);
}

impl Put for str {
    #[inline]
    fn put(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(self.as_bytes());
    }
}

impl Put for [u8] {
    #[inline]
    fn put(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(self);
    }
}

impl Put for u64 {
    fn put(&self, out: &mut Vec<u8>) {
        itoa::Buffer::new().format(*self).put(out);
    }
}

impl Put for usize {
    fn put(&self, out: &mut Vec<u8>) {
        (*self as u64).put(out);
    }
}

impl Put for bool {
    fn put(&self, out: &mut Vec<u8>) {
        if *self { "true" } else { "false" }.put(out);
    }
}

impl Put for Value<'_> {
    fn put(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.one_line());
    }
}

impl<'a> Value<'a> {
    /// Without the line breaks of a pretty-printed source, which would end an SSE event.
    pub fn one_line(self) -> Cow<'a, [u8]> {
        let raw = self.raw();
        if self.is_string() || memchr::memchr2(b'\n', b'\r', raw).is_none() {
            return Cow::Borrowed(raw);
        }
        raw.iter().copied().filter(|byte| !matches!(byte, b'\n' | b'\r')).collect()
    }
}

/// Plain text, written as a JSON string.
pub struct Quoted<'a>(pub &'a str);

impl Put for Quoted<'_> {
    fn put(&self, out: &mut Vec<u8>) {
        serde_json::to_writer(out, self.0).expect("a Vec takes any write");
    }
}

/// A value without spacing or needless escapes, for JSON that a model will read as text.
pub struct Compact<'a>(pub Value<'a>);

impl Put for Compact<'_> {
    fn put(&self, out: &mut Vec<u8>) {
        let value = self.0;
        if value.is_object() {
            put_list(out, "{", value.members(), "}", |out, (key, member)| {
                put!(out, Quoted(key), ":", Compact(member));
            });
        } else if value.is_array() {
            put_list(out, "[", value.items(), "]", |out, item| Compact(item).put(out));
        } else if value.is_string() {
            Quoted(&value.string()).put(out);
        } else {
            value.put(out);
        }
    }
}

impl Compact<'_> {
    /// The compact JSON text.
    pub fn string(&self) -> String {
        String::from_utf8(json!(self)).expect("the source was UTF-8")
    }
}

/// Writes the items between `open` and `close`, with commas.
pub fn put_list<T>(
    out: &mut Vec<u8>,
    open: &str,
    items: impl IntoIterator<Item = T>,
    close: &str,
    mut put_item: impl FnMut(&mut Vec<u8>, T),
) {
    open.put(out);
    for (index, item) in items.into_iter().enumerate() {
        if index > 0 {
            out.push(b',');
        }
        put_item(out, item);
    }
    close.put(out);
}

/// The inside of a JSON string, escapes and all. Such texts can be joined as they are.
#[derive(Clone, Default)]
pub struct Text<'a>(Cow<'a, [u8]>);

impl<'a> Text<'a> {
    /// From the inside of a JSON string.
    pub fn escaped(inner: &'a [u8]) -> Self {
        Self(Cow::Borrowed(inner))
    }

    /// From text that is not yet escaped.
    pub fn plain(text: &str) -> Self {
        let mut quoted = json!(Quoted(text));
        quoted.pop();
        quoted.remove(0);
        Self(Cow::Owned(quoted))
    }

    /// Still escaped, and without quotes.
    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    /// The bytes of UTF-8 that it stands for.
    pub fn decoded_len(&self) -> usize {
        let (mut rest, mut length) = (self.bytes(), self.0.len());
        while let Some(at) = memchr::memchr(b'\\', rest) {
            length -= if rest[at + 1] == b'u' { escape_overhead(&rest[at..]) } else { 1 };
            rest = &rest[at + 2..];
        }
        length
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Appends another text.
    pub fn push(&mut self, more: &Text) {
        self.0.to_mut().extend_from_slice(&more.0);
    }

    /// This text followed by another.
    pub fn then(mut self, more: &Text) -> Self {
        self.push(more);
        self
    }

    /// This text, or the other if this is empty.
    pub fn or(self, other: Self) -> Self {
        if self.is_empty() { other } else { self }
    }

    /// The text that it stands for.
    pub fn decode(&self) -> String {
        let mut decoded = String::with_capacity(self.0.len());
        for piece in self.pieces() {
            decoded.push_str(Jiter::new(&json!(piece)).next_str().unwrap_or(""));
        }
        decoded
    }

    /// In pieces of whole characters, each of about `PIECE` bytes at most.
    pub fn pieces(&self) -> impl Iterator<Item = Text<'_>> {
        let mut rest = self.bytes();
        std::iter::from_fn(move || {
            let piece;
            (piece, rest) = rest.split_at(piece_end(rest));
            (!piece.is_empty()).then(|| Text::escaped(piece))
        })
    }

    /// The inside of the string, to be changed.
    pub fn to_mut(&mut self) -> &mut Vec<u8> {
        self.0.to_mut()
    }

    /// The first `count` characters that it stands for. The rest is not looked at.
    pub fn start(&self, count: usize) -> String {
        let (bytes, mut end) = (self.bytes(), 0);
        for _ in 0..count {
            end += match &bytes[end..] {
                [] => break,
                rest @ [b'\\', b'u', ..] if matches!(unit_at(rest), Some(0xd800..0xdc00)) => 12,
                [b'\\', b'u', ..] => 6,
                [b'\\', ..] => 2,
                [lead, ..] => lead.leading_ones().max(1) as usize,
            };
        }
        Text::escaped(&bytes[..end]).decode()
    }

    /// Whether it stands for nothing but white space.
    pub fn is_blank(&self) -> bool {
        // Nearly every text shows a letter before any escape that could hide one.
        let mut rest = self.bytes();
        while let [b' ', tail @ ..] | [b'\\', b'n' | b't', tail @ ..] = rest {
            rest = tail;
        }
        match rest {
            [b'\\', b'u', b'3', b'0', b'4'..=b'f', ..] | [b'\\', b'u', b'4'..=b'f', ..] => false,
            [b'\\' | 0xc2 | 0xe1 | 0xe2, ..] | [0xe3, 0x80, ..] => is_blank(&self.decode()),
            _ => rest.is_empty(),
        }
    }
}

/// The size at which a long text is cut, to be worked on with little extra memory.
pub const PIECE: usize = 64 << 10;

fn piece_end(escaped: &[u8]) -> usize {
    if escaped.len() <= PIECE {
        return escaped.len();
    }
    let mut end = 0;
    while let Some(found) = escaped.get(end..PIECE).and_then(|rest| memchr::memchr(b'\\', rest)) {
        end += found;
        end += match escaped[end + 1..] {
            [b'u', b'd' | b'D', b'8' | b'9' | b'a' | b'b' | b'A' | b'B', ..] => 12,
            [b'u', ..] => 6,
            _ => 2,
        };
    }
    let starts_character = |at: &usize| escaped[*at] & 0xc0 != 0x80;
    (end.max(PIECE)..escaped.len()).find(starts_character).unwrap_or(escaped.len())
}

impl Put for Text<'_> {
    #[inline]
    fn put(&self, out: &mut Vec<u8>) {
        put!(out, "\"", self.0, "\"");
    }
}

/// An object whose members can be overridden in place. The values are JSON.
#[derive(Default)]
pub struct Members<'a>(pub IndexMap<Cow<'a, str>, Cow<'a, [u8]>>);

impl<'a> Members<'a> {
    pub fn with_capacity(capacity: usize) -> Self {
        Self(IndexMap::with_capacity(capacity))
    }

    /// Adds a member, or replaces its value where it stands.
    pub fn set(&mut self, key: impl Into<Cow<'a, str>>, value: impl Into<Cow<'a, [u8]>>) {
        self.0.insert(key.into(), value.into());
    }

    /// Without the braces.
    pub fn put_inside(&self, out: &mut Vec<u8>) {
        put_list(out, "", &self.0, "", |out, (key, value)| put!(out, Quoted(key), ":", value));
    }
}

impl Put for Members<'_> {
    fn put(&self, out: &mut Vec<u8>) {
        out.push(b'{');
        self.put_inside(out);
        out.push(b'}');
    }
}

/// Writes an object's members except those named, and leaves it open after a comma or its brace.
pub fn put_open_without(out: &mut Vec<u8>, object: Value, skipped: &[&str]) {
    out.push(b'{');
    for (key, value) in object.members().filter(|(key, _)| !skipped.contains(key)) {
        put!(out, Quoted(key), ":", value, ",");
    }
}

/// Ends an object or array that was left open after a comma or its opening bracket.
pub fn close(out: &mut Vec<u8>, bracket: u8) {
    out.pop_if(|last| *last == b',');
    out.push(bracket);
}
