//! Repairs and checks on JSON text that a parser would only reject.

/// The UTF-16 unit that `rest` starts with, if it starts with a `\u` escape.
pub fn unit_at(rest: &[u8]) -> Option<u32> {
    let digits = rest.strip_prefix(b"\\u")?.get(..4)?;
    digits.iter().try_fold(0, |unit, digit| Some(unit * 16 + char::from(*digit).to_digit(16)?))
}

/// Removes lone surrogates.
///
/// One that ends a string is kept in `held` for the event that has its other half. The rest
/// become U+FFFD.
pub fn replace_lone_surrogates(data: &[u8], held: &mut Vec<u8>) -> Vec<u8> {
    let earlier = std::mem::take(held);
    let mut out = Vec::with_capacity(data.len() + 6);
    let mut at = 0;
    while let Some(found) = memchr::memchr(b'\\', &data[at..]) {
        out.extend_from_slice(&data[at..at + found]);
        at += found;
        let rest = &data[at..];
        let (length, written): (usize, &[u8]) = match unit_at(rest) {
            Some(0xd800..0xdc00) if matches!(unit_at(&rest[6..]), Some(0xdc00..0xe000)) => {
                (12, &rest[..12])
            }
            Some(0xd800..0xdc00) if rest.get(6) == Some(&b'"') => {
                *held = rest[..6].to_vec();
                (6, b"")
            }
            Some(0xdc00..0xe000) if !earlier.is_empty() && data[..at].ends_with(b"\"") => {
                out.extend_from_slice(&earlier);
                (6, &rest[..6])
            }
            Some(0xd800..0xe000) => (6, b"\\ufffd"),
            _ => (rest.len().min(2), &rest[..rest.len().min(2)]),
        };
        out.extend_from_slice(written);
        at += length;
    }
    out.extend_from_slice(&data[at..]);
    out
}

/// Whether the text stops inside a string or a bracket, as opposed to being merely malformed.
pub fn is_truncated(arguments: &str) -> bool {
    let (mut depth, mut in_string) = (0i64, false);
    let mut bytes = arguments.bytes();
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => in_string = !in_string,
            b'\\' if in_string => drop(bytes.next()),
            b'{' | b'[' if !in_string => depth += 1,
            b'}' | b']' if !in_string => depth -= 1,
            _ => {}
        }
    }
    in_string || depth > 0
}

/// The values in JSON text, found without an index. It stops once past `most`.
pub fn count_values(text: &[u8], most: usize) -> usize {
    let (mut count, mut at, mut last) = (1, 0, 0);
    // The last bracket may yet prove empty.
    while let Some(&byte) = text.get(at).filter(|_| count <= most + 1) {
        at += 1;
        match (last, byte) {
            (_, b' ' | b'\t' | b'\r' | b'\n') => continue,
            (_, b'"') => at = after_string(text, at),
            (_, b',' | b'[' | b'{') => count += 1,
            (b'[', b']') | (b'{', b'}') => count -= 1,
            _ => {}
        }
        last = byte;
    }
    count
}

/// Divides a valid array or object into runs of entries. `codec/interface.py` gives the form.
pub fn cut_points(text: &[u8], step: usize) -> Vec<(usize, usize)> {
    let (mut cuts, mut at, mut depth) = (Vec::new(), 1, 1);
    // Where the open run starts and ends, and where the latest value of an entry starts.
    let (mut start, mut end, mut value_start) = (0, 0, 1);
    while let Some(&byte) = text.get(at) {
        at += 1;
        match byte {
            b'"' => at = after_string(text, at),
            b'[' | b'{' => depth += 1,
            b']' | b'}' if depth > 1 => depth -= 1,
            b':' if depth == 1 => value_start = at,
            b',' | b']' | b'}' if depth == 1 => {
                let padded = text[value_start..at - 1].trim_ascii_end();
                let (value_end, size) = (value_start + padded.len(), padded.trim_ascii().len());
                if end > start && value_end - start > step {
                    cuts.push((0, end));
                    start = end;
                }
                (end, value_start) = (value_end, at);
                if size > step {
                    cuts.push((end - size, end));
                    start = end;
                }
            }
            _ => {}
        }
    }
    cuts.extend((end > start).then_some((0, end)));
    cuts
}

/// The offset after the closing quote of a string whose inside starts at `start`.
fn after_string(text: &[u8], start: usize) -> usize {
    let mut quotes = memchr::memchr_iter(b'"', &text[start..]).map(|quote| start + quote);
    quotes.find(|at| !is_escaped(text, *at)).map_or(text.len(), |closing| closing + 1)
}

/// Whether an odd run of backslashes ends just before this offset.
fn is_escaped(text: &[u8], at: usize) -> bool {
    text[..at].iter().rev().take_while(|byte| **byte == b'\\').count() % 2 == 1
}

/// The bytes that the `\u` escape at the start of `rest` takes beyond those of its character.
pub fn escape_overhead(rest: &[u8]) -> usize {
    match rest {
        [_, _, b'0', b'0', b'0'..=b'7', ..] => 5,
        [_, _, b'0', b'0'..=b'7', ..] => 4,
        [_, _, b'd' | b'D', b'8' | b'9' | b'a'..=b'f' | b'A'..=b'F', ..] => 4, // half of four bytes
        _ => 3,
    }
}

/// The size of JSON text without its optional escapes, which are `\u` and `\/`.
pub fn unescaped_size(data: &[u8]) -> usize {
    // Searching for these two skips the far commoner `\n` and `\"`.
    let escapes =
        |start| memchr::memmem::find_iter(data, start).filter(|at| !is_escaped(data, *at));
    let overhead: usize = escapes(b"\\u").map(|at| escape_overhead(&data[at..])).sum();
    data.len() - overhead - escapes(b"\\/").count()
}

pub const SPACE: [char; 4] = [' ', '\t', '\r', '\n'];

/// As Python counts it, which includes the four ASCII separators.
pub fn is_space(character: char) -> bool {
    character.is_whitespace() || ('\x1c'..='\x1f').contains(&character)
}

/// Whether it is empty or all white space.
pub fn is_blank(text: &str) -> bool {
    text.chars().all(is_space)
}
