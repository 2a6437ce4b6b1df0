//! Decides how a translated reply ends, from the upstream's reasons and from what it delivered.

use std::sync::Arc;

use serde::Deserialize;

use crate::builder::Builder;
use crate::call_tracker::CallTracker;
use crate::dialect::Vocabulary;
use crate::tape::Value;

const QUOTED_CHARS: usize = 100;

/// What a reason means, from the mildest to the worst.
#[derive(Deserialize, Clone, Copy, PartialEq, PartialOrd)]
#[serde(rename_all = "snake_case")]
pub enum Meaning {
    None,
    Completed,
    ToolCalls,
    MaxOutputTokens,
    ContentFilter,
    Failed,
}

/// Keeps the worst reason that the upstream gives; `finish_reasons` has their meanings.
pub struct Ending {
    pub reason: String,
    /// A place that held something which the reader passed over.
    pub unread: String,
    pub vocabulary: Arc<Vocabulary>,
    field: &'static str,
    meaning: Meaning,
}

impl Ending {
    pub fn new(vocabulary: &Arc<Vocabulary>, field: &'static str) -> Self {
        let (reason, unread) = Default::default();
        Self { reason, unread, vocabulary: vocabulary.clone(), field, meaning: Meaning::None }
    }

    /// Notes a reason as the upstream spelled it.
    pub fn record(&mut self, value: Value, if_unknown: Meaning) {
        if !value.is_given() {
            return;
        }
        let reason = if value.is_string() { value.string() } else { "(not a string)".into() };
        if matches!(&*reason, "" | "null") {
            return;
        }
        // Gemini adds a detail, as in `content_filter: RECITATION`.
        let name = reason.split(':').next().unwrap_or("").trim_matches(' ').to_ascii_lowercase();
        let meaning = self.vocabulary.finish_reasons.get(&name).copied().unwrap_or(if_unknown);
        if meaning > self.meaning {
            (self.reason, self.meaning) = (reason.chars().take(QUOTED_CHARS).collect(), meaning);
        }
    }

    /// Completes, cuts short or fails the response.
    pub fn close(&self, calls: &mut CallTracker, builder: &mut Builder) {
        let stopped = || format!("The upstream stopped with {} '{}'", self.field, self.reason);
        if self.meaning == Meaning::Failed {
            return builder.abort_with_message(&(stopped() + "."));
        }
        let is_cut = matches!(self.meaning, Meaning::MaxOutputTokens | Meaning::ContentFilter);
        match (self.meaning, calls.finish(builder, is_cut)) {
            (Meaning::MaxOutputTokens, _) => builder.close("max_output_tokens"),
            (Meaning::ContentFilter, _) => builder.close("content_filter"),
            (_, Some(problem)) => builder.abort_with_message(&problem),
            (Meaning::ToolCalls, _) if !builder.has_call => {
                builder.abort_with_message(&(stopped() + " but sent no tool call."))
            }
            _ if !self.unread.is_empty() && !builder.has_answer() => {
                fail_unreadable(&self.unread, builder)
            }
            _ => builder.close(""),
        }
    }
}

/// Fails a response whose output cannot be delivered.
pub fn fail_unreadable(location: &str, builder: &mut Builder) {
    builder.abort_with_message(&format!(
        "The upstream sent output as '{location:.QUOTED_CHARS$}', which the gateway cannot deliver."
    ));
}
