//! Separates a leading `<think>...</think>` from the answer, wherever the chunks are cut.

use crate::builder::Builder;
use crate::json::SPACE;
use crate::text::Text;
use crate::text_item::TextKind;

const OPEN: &str = "<think>";
const CLOSE: &str = "</think>";

/// Where the text has got to, relative to the tags.
#[derive(PartialEq)]
enum State {
    Start,
    Thinking,
    Gap,
    Answer,
}

/// Routes content to reasoning or to the answer. Disabled, it is all answer.
pub struct ThinkTags {
    state: State,
    held: String,
}

impl ThinkTags {
    pub fn new(enabled: bool) -> Self {
        Self { state: if enabled { State::Start } else { State::Answer }, held: String::new() }
    }

    /// Writes all but what may be the start of a tag.
    pub fn feed(&mut self, fresh: &Text, builder: &mut Builder) {
        if self.state == State::Answer {
            return builder.write(TextKind::Text, fresh);
        }
        let joined = std::mem::take(&mut self.held) + &fresh.decode();
        let mut text = &*joined;
        if self.state == State::Start {
            text = text.trim_start_matches(SPACE);
            if let Some(rest) = text.strip_prefix(OPEN) {
                (self.state, text) = (State::Thinking, rest);
            } else if OPEN.starts_with(text) {
                self.held = text.into();
                return;
            } else {
                self.state = State::Answer;
            }
        }
        if self.state == State::Thinking {
            let mut reasoning = std::mem::take(&mut text);
            if let Some(halves) = reasoning.split_once(CLOSE) {
                (self.state, (reasoning, text)) = (State::Gap, halves);
            } else if let Some(start) =
                reasoning.rfind('<').filter(|start| CLOSE.starts_with(&reasoning[*start..]))
            {
                (reasoning, self.held) = (&reasoning[..start], reasoning[start..].into());
            }
            builder.write_reasoning("tags", &Text::plain(reasoning));
        }
        if self.state == State::Gap {
            text = text.trim_start_matches(SPACE);
            if !text.is_empty() {
                self.state = State::Answer;
            }
        }
        builder.write(TextKind::Text, &Text::plain(text));
    }

    /// Writes what was held back.
    pub fn flush(&mut self, builder: &mut Builder) {
        if self.held.is_empty() {
            return;
        }
        let held = Text::plain(&std::mem::take(&mut self.held));
        if self.state == State::Thinking {
            builder.write_reasoning("tags", &held)
        } else {
            builder.write(TextKind::Text, &held)
        }
    }
}
