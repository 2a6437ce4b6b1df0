//! A request is refused, or converts on each protocol to JSON that is the same every time.

#![no_main]

use std::sync::LazyLock;

use respgate_codec::{Request, Target};
use respgate_fuzz::{assert_event_stream, assert_json, convert, finish, rng_for, routes};

static ROUTES: LazyLock<[Vec<Target>; 3]> =
    LazyLock::new(|| ["chat", "messages", "responses"].map(routes));

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Ok(request) = Request::parse(data.to_vec().into(), usize::MAX) else { return };
    assert_json(data);
    let mut rng = rng_for(data);
    for routes in &*ROUTES {
        let route = &routes[rng.usize(..routes.len())];
        let Ok((body, mut reply)) = convert(&request, route, true) else { continue };
        assert_json(&body);
        // Prompt caches depend on this.
        assert_eq!(convert(&request, route, true).ok().map(|(again, _)| again), Some(body));
        // The response echoes parts of the request.
        assert_event_stream(&finish(&mut reply));
    }
});
