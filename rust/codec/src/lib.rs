//! Responses requests to upstream requests, and upstream replies to Responses events.
//!
//! Bytes in, bytes out. Each module mirrors the file of the same name in
//! `python/respgate/codec/pure`; `tape` and `text` stand where that engine has msgspec.

#[macro_use]
mod text;

mod arguments;
mod builder;
mod built_ins;
mod cache_markers;
mod call_tracker;
mod calls;
mod chat_reader;
mod chat_writer;
mod content;
mod controls;
mod convert;
mod dialect;
mod ending;
mod envelope;
mod event_tape;
mod fields;
mod history;
mod json;
mod limits;
mod logprobs;
mod long_texts;
mod mcp_secrets;
mod messages_reader;
mod messages_writer;
mod native_history;
mod native_item;
mod native_output;
mod native_part;
mod reply;
mod request;
mod responses_reader;
mod responses_writer;
mod seal;
mod shapes;
mod sse;
mod string_end;
mod tape;
mod text_item;
mod think_tags;
mod tool_names;
mod tools;

mod usage;

pub use dialect::{Plan, SchemaRepair, Target};
pub use fields::{Notes, Refusal};
pub use json::{count_values, cut_points};
pub use limits::MAX_VALUES;
pub use long_texts::LongTexts;
pub use reply::{Outcome, Reply, ReplySize};
pub use request::{Request, TopLevel};
pub use seal::Sealer;
pub use sse::Splitter;
pub use usage::Usage;
