//! Finds the end of a JSON string 64 bytes at a time.
//!
//! jiter stops at each escape, and the code in an agent's request has one every 20 bytes.

use wide::u8x16;

const ODD_BITS: u64 = 0xaaaa_aaaa_aaaa_aaaa;

/// The offset after the closing quote of the string that opens at `start`.
///
/// None leaves the string to the parser: it is invalid, has a `\u` escape or ends the text.
pub fn string_end(source: &[u8], start: usize) -> Option<usize> {
    let mut is_first_escaped = 0;
    for (number, block) in source[start + 1..].as_chunks::<64>().0.iter().enumerate() {
        let lanes = block.as_chunks::<16>().0;
        let lanes = [lanes[0], lanes[1], lanes[2], lanes[3]].map(u8x16::new);
        let backslashes = bits(lanes, |lane| equal(lane, b'\\'));
        let quotes = bits(lanes, |lane| equal(lane, b'"'));
        let controls = bits(lanes, |lane| lane.min(u8x16::splat(0x1f)).cmp_eq(lane));
        let common = bits(lanes, |lane| equal(lane, b'n') | equal(lane, b't'));
        let escaped = escaped_bits(backslashes, &mut is_first_escaped);
        let closing = quotes & !escaped;
        let inside = closing.wrapping_sub(1) & !closing;
        let mut rare = (escaped & !(backslashes | quotes | common) | controls) & inside;
        while rare != 0 {
            if !b"/bfr".contains(&block[rare.trailing_zeros() as usize]) {
                return None;
            }
            rare &= rare - 1;
        }
        if closing != 0 {
            return Some(start + 2 + number * 64 + closing.trailing_zeros() as usize);
        }
    }
    None
}

fn equal(lane: u8x16, byte: u8) -> u8x16 {
    lane.cmp_eq(u8x16::splat(byte))
}

/// One bit for each byte that passes the test.
fn bits(lanes: [u8x16; 4], test: impl Fn(u8x16) -> u8x16) -> u64 {
    lanes.iter().rev().fold(0, |bits, lane| bits << 16 | test(*lane).move_mask() as u64)
}

/// The bytes that follow an odd run of backslashes, by simdjson's method: subtracting a run from
/// alternating bits flips those that it spans. `carry` passes the last byte's state on.
fn escaped_bits(backslashes: u64, carry: &mut u64) -> u64 {
    let runs = backslashes & !*carry;
    let alternating = (runs << 1 | ODD_BITS).wrapping_sub(runs) ^ ODD_BITS;
    let escaped = alternating ^ (backslashes | *carry);
    *carry = (alternating & backslashes) >> 63;
    escaped
}

#[cfg(test)]
mod tests {
    use jiter::Jiter;

    use super::string_end;

    #[test]
    fn agrees_with_the_parser_across_block_boundaries() {
        const ALPHABET: &[u8] = b"\\\\\"n/ux\x1f";
        let mut found = 0;
        for lead in [0, 58, 59, 60, 61, 62, 63, 64, 125] {
            for mut number in 0..ALPHABET.len().pow(5) {
                let mut text = [b"\"", &b"a".repeat(lead)[..]].concat();
                for _ in 0..5 {
                    text.push(ALPHABET[number % ALPHABET.len()]);
                    number /= ALPHABET.len();
                }
                text.extend(b"a\"".iter().chain(&[0; 64]));
                let mut parser = Jiter::new(&text);
                let expected = parser.next_bytes().is_ok().then(|| parser.current_index());
                assert_eq!(string_end(&text, 0), expected, "{}", text.escape_ascii());
                found += usize::from(expected.is_some());
            }
        }
        assert!(found > 100_000);
    }
}
