//! A validated JSON text with an index of its values, so that strings move without being decoded.

use std::borrow::Cow;
use std::ops::Range;

use jiter::{Jiter, JiterError, JiterErrorType, JsonErrorType, Peek};

use crate::limits::INDEXED_VALUES;
use crate::string_end::string_end;
use crate::text::{PIECE, Text};

const MAX_DEPTH: usize = 128;

/// Why a text is not accepted as JSON.
pub enum Invalid {
    Encoding,
    TooDeep,
    Syntax(JiterError),
    TooManyValues,
}

impl From<JiterError> for Invalid {
    fn from(error: JiterError) -> Self {
        Self::Syntax(error)
    }
}

/// A parser that can skip ahead, by starting afresh at `base`.
struct Parser<'a> {
    jiter: Jiter<'a>,
    source: &'a [u8],
    base: usize,
}

impl Parser<'_> {
    fn offset(&self) -> usize {
        self.base + self.jiter.current_index()
    }

    fn skip_string(&mut self) -> Result<(), JiterError> {
        match string_end(self.source, self.offset()) {
            Some(end) => (self.jiter, self.base) = (Jiter::new(&self.source[end..]), end),
            None => drop(self.jiter.known_bytes()?),
        }
        Ok(())
    }
}

/// Offsets fit: every caller caps its input far below 4 GB.
#[derive(Clone, Copy)]
struct Node {
    start: u32,
    end: u32,
    key_start: u32,
    key_end: u32,
    /// The node that follows this one's descendants.
    after: u32,
}

/// The index of a JSON text. It can be reused, which keeps its buffers.
#[derive(Default)]
pub struct Tape {
    nodes: Vec<Node>,
    keys: Vec<u8>,
    most_values: usize,
}

impl Tape {
    /// Validates the text and indexes it, in place of the last.
    pub fn index(&mut self, source: &[u8]) -> Result<(), Invalid> {
        self.index_at_most(source, usize::MAX)
    }

    fn index_at_most(&mut self, source: &[u8], most_values: usize) -> Result<(), Invalid> {
        self.most_values = most_values;
        simdutf8::basic::from_utf8(source).map_err(|_| Invalid::Encoding)?;
        self.nodes.clear();
        self.keys.clear();
        self.nodes.reserve(32);
        self.keys.reserve(256);
        let mut parser = Parser { jiter: Jiter::new(source), source, base: 0 };
        let first = parser.jiter.peek()?;
        let mut result = self.value(&mut parser, first, 0, 0);
        result = result.and_then(|()| Ok(parser.jiter.finish()?));
        if let Err(Invalid::Syntax(error)) = &mut result {
            error.index += parser.base;
        }
        result
    }

    fn value(
        &mut self,
        parser: &mut Parser,
        peek: Peek,
        key_start: usize,
        depth: usize,
    ) -> Result<(), Invalid> {
        let (at, start) = (self.nodes.len(), parser.offset());
        let (key_start, key_end) = (key_start as u32, self.keys.len() as u32);
        self.nodes.push(Node { start: start as u32, end: 0, key_start, key_end, after: 0 });
        match peek {
            _ if at == self.most_values => return Err(Invalid::TooManyValues),
            Peek::String => parser.skip_string()?,
            Peek::Array | Peek::Object if depth == MAX_DEPTH => return Err(Invalid::TooDeep),
            Peek::Array => {
                let mut next = parser.jiter.known_array()?;
                while let Some(peek) = next {
                    self.value(parser, peek, self.keys.len(), depth + 1)?;
                    next = parser.jiter.array_step()?;
                }
            }
            Peek::Object => {
                let mut next = parser.jiter.known_object()?;
                while let Some(key) = next {
                    let key_start = self.keys.len();
                    self.keys.extend_from_slice(key.as_bytes());
                    let peek = parser.jiter.peek()?;
                    self.value(parser, peek, key_start, depth + 1)?;
                    next = parser.jiter.next_key()?;
                }
            }
            Peek::Null => parser.jiter.known_null()?,
            Peek::True | Peek::False => drop(parser.jiter.known_bool(peek)?),
            _ => {
                let digits = parser.jiter.known_number_bytes(peek)?;
                if !is_integer(digits) && parse::<f64>(digits).is_some_and(f64::is_infinite) {
                    let error_type = JiterErrorType::JsonError(JsonErrorType::NumberOutOfRange);
                    return Err(JiterError { error_type, index: start - parser.base }.into());
                }
            }
        }
        let after = self.nodes.len() as u32;
        let node = &mut self.nodes[at];
        (node.end, node.after) = (parser.offset() as u32, after);
        Ok(())
    }

    /// The span of the string value that holds this offset, if one does.
    pub fn string_at(&self, source: &[u8], offset: usize) -> Option<Range<usize>> {
        let node = self.nodes.iter().rfind(|node| node.start as usize <= offset)?;
        let span = node.start as usize..node.end as usize;
        (span.contains(&offset) && source[span.start] == b'"').then_some(span)
    }

    /// Fits the index to a text in which the string at `span` has `size` bytes.
    pub fn resize(&mut self, span: Range<usize>, size: usize) {
        let moved = |offset: u32| match (offset as usize).checked_sub(span.end) {
            Some(beyond) => (span.start + size + beyond) as u32,
            None => offset,
        };
        for node in &mut self.nodes {
            (node.start, node.end) = (moved(node.start), moved(node.end));
        }
    }

    /// Whether the text is a JSON object. It replaces what was indexed.
    pub fn is_object(&mut self, source: &[u8]) -> bool {
        let is_valid = match self.index_at_most(source, INDEXED_VALUES) {
            Err(Invalid::TooManyValues) => {
                let mut parser = Jiter::new(source);
                parser.next_skip().and_then(|()| parser.finish()).is_ok()
            }
            indexed => indexed.is_ok(),
        };
        is_valid && self.root(source).is_object()
    }

    /// `source` is what was last indexed.
    pub fn root<'a>(&'a self, source: &'a [u8]) -> Value<'a> {
        Value { source, tape: self, at: 0 }
    }
}

fn is_integer(digits: &[u8]) -> bool {
    digits.iter().all(|byte| byte.is_ascii_digit() || *byte == b'-')
}

fn parse<T: std::str::FromStr>(digits: &[u8]) -> Option<T> {
    std::str::from_utf8(digits).ok()?.parse().ok()
}

/// A text together with its index.
pub struct Document<Source = Vec<u8>> {
    source: Source,
    tape: Tape,
}

impl<Source: AsRef<[u8]>> Document<Source> {
    /// Validates and indexes the text.
    pub fn parse(source: Source) -> Result<Self, Invalid> {
        Self::parse_at_most(source, usize::MAX)
    }

    /// `parse`, which gives up at the first value too many.
    pub fn parse_at_most(source: Source, most_values: usize) -> Result<Self, Invalid> {
        let mut tape = Tape::default();
        tape.index_at_most(source.as_ref(), most_values)?;
        Ok(Self { source, tape })
    }

    /// How many values it has.
    pub fn values(&self) -> usize {
        self.tape.nodes.len()
    }

    /// None unless the text is a JSON object.
    pub fn object(source: Source) -> Option<Self> {
        Self::parse(source).ok().filter(|document| document.root().is_object())
    }

    /// The text.
    pub fn source(&self) -> &[u8] {
        self.source.as_ref()
    }

    /// The top-level value.
    pub fn root(&self) -> Value<'_> {
        self.tape.root(self.source.as_ref())
    }
}

/// A value, or the absence of one. Access is lenient: a wrong type reads as empty.
#[derive(Clone, Copy)]
pub struct Value<'a> {
    source: &'a [u8],
    tape: &'a Tape,
    at: usize,
}

static NULL: std::sync::LazyLock<Tape> = std::sync::LazyLock::new(Tape::default);

impl<'a> Value<'a> {
    const ABSENT: usize = usize::MAX;

    /// What `get` returns for a missing key.
    pub fn absent() -> Self {
        Self { source: b"", tape: &NULL, at: Self::ABSENT }
    }

    /// Its position in the source.
    pub fn span(self) -> Range<usize> {
        self.tape.nodes.get(self.at).map_or(0..0, |node| node.start as usize..node.end as usize)
    }

    /// Its JSON text; `null` if it is absent.
    pub fn raw(self) -> &'a [u8] {
        if self.at == Self::ABSENT { b"null" } else { &self.source[self.span()] }
    }

    /// The byte that tells its type.
    pub fn first_byte(self) -> u8 {
        self.tape.nodes.get(self.at).map_or(b'n', |node| self.source[node.start as usize])
    }

    /// Present, even if null.
    pub fn exists(self) -> bool {
        self.at != Self::ABSENT
    }

    /// Present and not null.
    pub fn given(self) -> Option<Self> {
        self.is_given().then_some(self)
    }

    /// Present and not null.
    pub fn is_given(self) -> bool {
        self.first_byte() != b'n'
    }

    pub fn is_string(self) -> bool {
        self.first_byte() == b'"'
    }

    pub fn is_array(self) -> bool {
        self.first_byte() == b'['
    }

    pub fn is_object(self) -> bool {
        self.first_byte() == b'{'
    }

    pub fn is_integer(self) -> bool {
        is_integer(self.raw())
    }

    /// An object with at least one member.
    pub fn filled(self) -> Option<Self> {
        self.children(b'{').next().map(|_| self)
    }

    /// A string, array or object that is not empty.
    pub fn is_filled(self) -> bool {
        !self.text().is_empty() || self.items().next().is_some() || self.filled().is_some()
    }

    fn children(self, opening: u8) -> impl Iterator<Item = Self> {
        let nodes = &self.tape.nodes;
        let (mut at, end) = if self.first_byte() == opening {
            (self.at + 1, nodes[self.at].after as usize)
        } else {
            (0, 0)
        };
        std::iter::from_fn(move || {
            (at < end).then(|| {
                let child = Self { at, ..self };
                at = nodes[at].after as usize;
                child
            })
        })
    }

    fn key(self) -> &'a [u8] {
        let node = self.tape.nodes[self.at];
        &self.tape.keys[node.key_start as usize..node.key_end as usize]
    }

    /// The entries of an array.
    pub fn items(self) -> impl Iterator<Item = Self> {
        self.children(b'[')
    }

    /// The keys and values of an object.
    pub fn members(self) -> impl Iterator<Item = (&'a str, Self)> {
        self.children(b'{').map(|child| (std::str::from_utf8(child.key()).unwrap_or(""), child))
    }

    /// Of repeated keys the last counts, as it does for the upstreams.
    #[inline]
    pub fn get(self, key: &str) -> Self {
        let mut found = Self::ABSENT;
        if self.is_object() {
            let Tape { nodes, keys, .. } = self.tape;
            let (mut at, end) = (self.at + 1, nodes[self.at].after as usize);
            while at < end {
                let node = &nodes[at];
                let span = node.key_start as usize..node.key_end as usize;
                if span.end - span.start == key.len() && keys[span] == *key.as_bytes() {
                    found = at;
                }
                at = node.after as usize;
            }
        }
        Self { at: found, ..self }
    }

    /// `get` for several keys in one pass over the members, for paths that run on every token.
    /// It saves about a tenth of the time to read a Chat stream.
    #[inline(always)]
    pub fn get_all<const N: usize>(self, keys: [&str; N]) -> [Self; N] {
        let mut found = [Self::ABSENT; N];
        for child in self.children(b'{') {
            let name = child.key();
            for (slot, key) in found.iter_mut().zip(keys) {
                if name == key.as_bytes() {
                    *slot = child.at;
                }
            }
        }
        found.map(|at| Self { at, ..self })
    }

    /// A string, still escaped.
    pub fn text(self) -> Text<'a> {
        Text::escaped(match self.raw() {
            [b'"', inner @ .., b'"'] => inner,
            _ => b"",
        })
    }

    /// A string, decoded.
    pub fn string(self) -> Cow<'a, str> {
        let [b'"', inner @ .., b'"'] = self.raw() else { return Cow::Borrowed("") };
        if memchr::memchr(b'\\', inner).is_none() {
            return Cow::Borrowed(std::str::from_utf8(inner).unwrap_or(""));
        }
        if inner.len() > PIECE {
            return Cow::Owned(self.text().decode());
        }
        Cow::Owned(Jiter::new(self.raw()).next_str().unwrap_or("").to_owned())
    }

    /// `string` without its UTF-8 check, for a short name that is only compared.
    #[inline]
    pub fn name(self) -> Cow<'a, [u8]> {
        match self.raw() {
            [b'"', inner @ .., b'"'] if !inner.contains(&b'\\') => Cow::Borrowed(inner),
            [b'"', ..] => Cow::Owned(self.string().into_owned().into_bytes()),
            _ => Cow::Borrowed(b""),
        }
    }

    /// A boolean.
    pub fn flag(self) -> Option<bool> {
        matches!(self.first_byte(), b't' | b'f').then(|| self.first_byte() == b't')
    }

    /// An integer that fits 32 unsigned bits.
    pub fn count(self) -> Option<u64> {
        parse::<i64>(self.given()?.raw()).and_then(|count| u32::try_from(count).ok()).map(u64::from)
    }

    /// Any number.
    pub fn number(self) -> Option<f64> {
        parse(self.given()?.raw())
    }
}
