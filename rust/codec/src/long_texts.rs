//! Closing events repeat a reply's text several times. A long text is kept once, and they hold a
//! placeholder: its number between two NUL bytes, which JSON never has.

/// A shorter text takes little more room than its placeholder and its entry here.
const SHORTEST: usize = 256;

/// The JSON fragments that one reply's placeholders stand for.
pub struct LongTexts {
    /// The size of reply from which its texts are set aside.
    pub threshold: usize,
    texts: Vec<Vec<u8>>,
}

impl Default for LongTexts {
    fn default() -> Self {
        Self { threshold: usize::MAX, texts: Vec::new() }
    }
}

impl LongTexts {
    /// Whether a text of this size is set aside, in a reply that has `reply_size` so far.
    pub fn is_long(&self, size: usize, reply_size: usize) -> bool {
        size >= SHORTEST.min(self.threshold) && size.max(reply_size) >= self.threshold
    }

    /// Leaves a placeholder in the fragment's place, unless it is one.
    pub fn set_aside(&mut self, json: &mut Vec<u8>) {
        if !json.ends_with(b"\0") {
            let mut placeholder = Vec::new();
            put!(&mut placeholder, "\0", self.texts.len(), "\0");
            self.texts.push(std::mem::replace(json, placeholder));
        }
    }

    /// The text with this number.
    pub fn get(&self, number: usize) -> &[u8] {
        &self.texts[number]
    }

    /// The data, with each placeholder's text in its place.
    pub fn pieces<'a>(&'a self, data: &'a [u8]) -> impl Iterator<Item = &'a [u8]> {
        let mut start = 0;
        let ends = memchr::memchr_iter(0, data).chain([data.len()]);
        ends.enumerate().map(move |(position, end)| {
            let piece = &data[std::mem::replace(&mut start, end + 1)..end];
            let number = || piece.iter().fold(0, |sum, digit| sum * 10 + usize::from(digit - b'0'));
            if position % 2 == 0 { piece } else { self.get(number()) }
        })
    }
}
