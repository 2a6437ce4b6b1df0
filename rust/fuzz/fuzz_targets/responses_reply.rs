//! The reader of native Responses replies, streamed or whole.

#![no_main]

use std::sync::LazyLock;

use respgate_codec::Target;
use respgate_fuzz::{check_reply, routes};

static ROUTES: LazyLock<Vec<Target>> = LazyLock::new(|| routes("responses"));

libfuzzer_sys::fuzz_target!(|data: &[u8]| check_reply(&ROUTES, data));
