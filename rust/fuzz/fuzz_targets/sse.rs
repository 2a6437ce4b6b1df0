//! The SSE splitter: line endings, comments and read boundaries never change what a stream means.

#![no_main]

use std::sync::LazyLock;

use fastrand::Rng;
use respgate_codec::Target;
use respgate_fuzz::{cut, read_reply, rng_for, routes};

static ROUTES: LazyLock<Vec<Target>> = LazyLock::new(|| routes("chat"));

/// The same lines, with any of the three line endings and with lines that a reader must ignore.
fn reframed(stream: &[u8], rng: &mut Rng) -> Vec<u8> {
    let mut output = Vec::new();
    for &byte in stream {
        if byte != b'\n' {
            output.push(byte);
            continue;
        }
        // A line feed straight after a carriage return would join it as one ending.
        let choices = if output.ends_with(b"\r") { 4 } else { 5 };
        let endings = ["\r", "\r\n", "\r: comment\n", "\r\nid: 7\r", "\n"];
        output.extend_from_slice(endings[rng.usize(..choices)].as_bytes());
    }
    output
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    // The comment keeps data that starts with a brace from being read as one JSON body.
    let mut plain = b": start\n".to_vec();
    plain.extend(data.iter().filter(|byte| **byte != b'\r'));
    let mut rng = rng_for(data);
    let varied = reframed(&plain, &mut rng);
    assert_eq!(
        read_reply(&ROUTES[0], true, &[&plain]),
        read_reply(&ROUTES[0], true, &cut(&varied, &mut rng))
    );
});
