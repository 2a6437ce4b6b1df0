//! Indexes a stream's events. Most differ from the one before in one string, and are not parsed
//! again, which saves two fifths of the time to read a Chat stream.

use std::ops::Range;

use jiter::Jiter;

use crate::tape::{Invalid, Tape, Value};

/// A longer event is not a token, and is not worth a copy.
const MAX_KEPT: usize = 1024;

/// A tape that remembers the text that it last indexed.
#[derive(Default)]
pub struct EventTape {
    tape: Tape,
    last: Vec<u8>,
    /// The string value in `last` at which it first differed from the event before it.
    varying: Option<Range<usize>>,
}

impl EventTape {
    /// Validates the text and indexes it, in place of the last.
    pub fn index(&mut self, source: &[u8]) -> Result<(), Invalid> {
        if let Some(old) = self.varying.take()
            && let Some(rest) = source.strip_prefix(&self.last[..old.start])
            && let Some(string) = rest.strip_suffix(&self.last[old.end..])
            && is_string(string)
        {
            self.varying = Some(old.start..old.start + string.len());
            self.tape.resize(old, string.len());
        } else {
            self.tape.index(source).inspect_err(|_| self.last.clear())?;
            let differs_at = source.iter().zip(&self.last).position(|(new, old)| new != old);
            self.varying = differs_at.and_then(|offset| self.tape.string_at(source, offset));
        }
        self.last.clear();
        if source.len() <= MAX_KEPT {
            self.last.extend_from_slice(source);
        } else {
            self.varying = None;
        }
        Ok(())
    }

    /// `source` is what was last indexed.
    pub fn root<'a>(&'a self, source: &'a [u8]) -> Value<'a> {
        self.tape.root(source)
    }
}

/// Whether it is one valid JSON string, with nothing around it.
fn is_string(text: &[u8]) -> bool {
    let mut parser = Jiter::new(text);
    text.starts_with(b"\"")
        && parser.known_bytes().is_ok()
        && parser.current_index() == text.len()
        && std::str::from_utf8(text).is_ok()
}
