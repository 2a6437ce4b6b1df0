//! What the fuzz targets share: routes, ways to cut a stream, and checks of the codec's output.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;

use fastrand::Rng;
use respgate_codec::{Plan, Refusal, Reply, Request, Sealer, Target};
use serde::de::IgnoredAny;

const TRACE_ID: &str = "0123456789abcdef0123456789abcdef";

/// Declares a tool of each kind, so that a reply can call them.
const REQUEST: &[u8] = br#"{"model": "m", "input": "hi", "tools": [
    {"type": "function", "name": "weather", "parameters": {"type": "object"}},
    {"type": "custom", "name": "patch"},
    {"type": "namespace", "name": "shop", "description": "A shop",
     "tools": [{"type": "function", "name": "order"}]},
    {"type": "tool_search", "execution": "client", "parameters": {"type": "object"}}]}"#;

/// One protocol's routes, as `tests/golden/fuzz_seeds.py` wrote them.
pub fn routes(protocol: &str) -> Vec<Target> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("corpus/{protocol}.jsonl"));
    let lines = std::fs::read_to_string(path).expect("rust/fuzz/run writes the routes");
    lines.lines().map(|line| Target::new(line.as_bytes()).expect("a dialect")).collect()
}

/// Random choices that depend on the input alone, so that a finding repeats and seeds stay plain.
pub fn rng_for(data: &[u8]) -> Rng {
    let mut hasher = DefaultHasher::new();
    data.hash(&mut hasher);
    Rng::with_seed(hasher.finish())
}

/// The data as reads of random sizes, from single bytes to a few events.
pub fn cut<'a>(mut data: &'a [u8], rng: &mut Rng) -> Vec<&'a [u8]> {
    let longest = 1 << rng.u8(0..10);
    let mut reads = Vec::new();
    while !data.is_empty() {
        let (read, rest) = data.split_at(rng.usize(1..=longest).min(data.len()));
        reads.push(read);
        data = rest;
    }
    reads
}

/// Panics unless the bytes are one JSON value in UTF-8, as judged by another parser than ours.
pub fn assert_json(bytes: &[u8]) {
    let text = std::str::from_utf8(bytes).expect("output is UTF-8");
    if let Err(error) = serde_json::from_str::<IgnoredAny>(text) {
        panic!("output is not JSON ({error}): {text}");
    }
}

/// The upstream request and the reader of its reply, with a fixed id, clock and key.
pub fn convert(
    request: &Request,
    route: &Target,
    stream: bool,
) -> Result<(Vec<u8>, Reply), Box<Refusal>> {
    let plan = Plan {
        stream,
        store: false,
        leading_item: b"",
        checkpoint: false,
        output_room: None,
        groups_deltas: false,
        repair: None,
    };
    request.convert(route, &Sealer::new(&[vec![b'k'; 32]]), TRACE_ID, 1, &plan)
}

/// Ends a reply as the gateway does, and returns the last of what the client gets.
pub fn finish(reply: &mut Reply) -> Vec<u8> {
    let mut output = reply.feed(b"", true);
    assert!(reply.ended());
    if let Some(cause) = reply.error() {
        assert_json(cause);
        reply.fail("server_error".into(), "server_error".into(), "failed".into());
    }
    output.extend(reply.end());
    output
}

/// Panics unless events are JSON, named for their type, numbered in order, and end exactly once.
pub fn assert_event_stream(stream: &[u8]) {
    let text = std::str::from_utf8(stream).expect("output is UTF-8");
    assert!(!text.contains('\r'), "a carriage return would end a line: {text:?}");
    let events = text.strip_suffix("\n\ndata: [DONE]\n\n").expect("a stream ends with [DONE]");
    let mut ended = false;
    for (number, event) in events.split("\n\n").enumerate() {
        assert!(!ended, "an event follows the terminal one: {text}");
        let (name, data) = event.split_once("\ndata: ").expect("an event has a name and data");
        let name = name.strip_prefix("event: ").expect("an event starts with its name");
        assert!(!name.contains('\n') && !data.contains('\n'), "a stray line: {event:?}");
        assert_json(data.as_bytes());
        // serde_json cannot hold all valid JSON, such as 1e999 or deep nesting.
        if let Ok(fields) = serde_json::from_str::<serde_json::Value>(data) {
            assert_eq!(fields["type"], name, "{event}");
            assert_eq!(fields["sequence_number"], number, "{event}");
        }
        assert_eq!(number == 0, name == "response.created", "{text}");
        ended = matches!(name, "response.completed" | "response.incomplete" | "response.failed");
    }
    assert!(ended, "no terminal event: {text}");
}

/// The text without what differs between runs: the clock, and the random part of sealed content.
fn masked(output: Vec<u8>) -> String {
    let mut text = String::from_utf8(output).expect("output is UTF-8");
    for mark in ["\"completed_at\":", "\"rg1r.", "\"rg1s.", "\"rg1c."] {
        let is_random = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '_';
        let mut pieces = text.split(mark);
        let first = pieces.next().unwrap_or_default().to_owned();
        text = pieces.fold(first, |all, piece| all + mark + piece.trim_start_matches(is_random));
    }
    text
}

/// What the client gets for these reads of an upstream's reply, checked and masked.
pub fn read_reply(route: &Target, stream: bool, reads: &[&[u8]]) -> String {
    let request = Request::parse(REQUEST.into(), usize::MAX).expect("the request is valid");
    let (_, mut reply) = convert(&request, route, stream).expect("every route takes it");
    let mut output: Vec<u8> = reads.iter().flat_map(|read| reply.feed(read, false)).collect();
    output.extend(finish(&mut reply));
    if stream {
        assert_event_stream(&output);
    } else {
        assert_json(&output);
    }
    masked(output)
}

/// Any bytes as a reply give well-formed output, and the same output however they are cut.
pub fn check_reply(routes: &[Target], data: &[u8]) {
    let mut rng = rng_for(data);
    let (route, stream) = (&routes[rng.usize(..routes.len())], rng.u8(..4) > 0);
    assert_eq!(read_reply(route, stream, &[data]), read_reply(route, stream, &cut(data, &mut rng)));
}
