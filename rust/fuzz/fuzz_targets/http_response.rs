//! The HTTP response parser gives the same result however its reads are cut.

#![no_main]

use respgate_fuzz::{cut, rng_for};
use respgate_transport::ResponseParser;

#[derive(Debug, PartialEq)]
struct Parsed {
    status: u16,
    content_type: String,
    body: Vec<u8>,
    is_reusable: bool,
    is_whole: bool,
}

/// Nothing, if the response is refused.
fn parse(reads: &[&[u8]], tunnel: bool) -> Option<Parsed> {
    let (mut parser, mut body) = (ResponseParser::default(), Vec::new());
    parser.expect(tunnel);
    for read in reads {
        parser.feed(read, &mut body).ok()?;
    }
    let is_reusable = parser.is_done() && parser.keep_alive;
    parser.close();
    let content_type = parser.headers.get("content-type");
    Some(Parsed {
        status: parser.status,
        content_type,
        body,
        is_reusable,
        is_whole: parser.is_done(),
    })
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let mut rng = rng_for(data);
    let tunnel = rng.u8(..8) == 0;
    let whole = parse(&[data], tunnel);
    assert_eq!(whole, parse(&cut(data, &mut rng), tunnel));
    if let Some(parsed) = whole {
        assert!(parsed.body.len() <= data.len());
        // Nothing is delivered before a final status.
        assert!(parsed.status >= 200 || parsed.body.is_empty() && !parsed.is_whole);
    }
});
