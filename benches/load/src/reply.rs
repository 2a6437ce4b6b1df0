//! Judges whether a reply arrived whole, by the rules of the client's protocol.

use memchr::memmem::{find, find_iter, rfind};

/// The protocol that replies are in.
#[derive(Clone, Copy)]
pub enum Protocol {
    Responses,
    Messages,
    Chat,
    /// For requests that are meant to fail, where only the mark is looked for.
    Any,
}

impl Protocol {
    pub fn named(name: &str) -> Option<Self> {
        match name {
            "responses" => Some(Self::Responses),
            "messages" => Some(Self::Messages),
            "chat" => Some(Self::Chat),
            "any" => Some(Self::Any),
            _ => None,
        }
    }

    /// A whole reply has status 200, the mark and no error. A stream also has its normal ending.
    pub fn is_whole(self, status_line: &str, body: &[u8], mark: &[u8]) -> bool {
        let Some(marked_at) = rfind(body, mark) else { return false };
        let has_ending = match self {
            Self::Any => return true,
            _ if body.starts_with(b"{") => true,
            // The last event repeats the output, and so the mark.
            Self::Responses => rfind(body, b"\"response.completed\"").is_some(),
            Self::Messages => in_order(&body[marked_at..], "\"end_turn\"", "\"message_stop\""),
            Self::Chat => in_order(&body[marked_at..], "\"stop\"", "data: [DONE]"),
        };
        has_ending && status_line.contains(" 200") && !has_error(body)
    }
}

fn in_order(body: &[u8], first: &str, second: &str) -> bool {
    find(body, first.as_bytes()).is_some_and(|at| find(&body[at..], second.as_bytes()).is_some())
}

/// All three protocols report an error as a type or a member named `error`. Quotes inside text are
/// escaped, so the word in a prompt that a reply repeats does not match.
fn has_error(body: &[u8]) -> bool {
    const NAME: &[u8] = b"\"error\"";
    find_iter(body, NAME).any(|at| {
        let value = body[at + NAME.len()..].strip_prefix(b":");
        !value.is_some_and(|value| value.trim_ascii_start().starts_with(b"null"))
    })
}

#[cfg(test)]
mod tests {
    use super::Protocol;

    const TEXT: &str = r#"{"text":"END"}"#;
    const STREAMS: [(Protocol, &[&str]); 3] = [
        (Protocol::Responses, &[TEXT, r#"{"type":"response.completed","error": null}"#]),
        (
            Protocol::Messages,
            &[TEXT, r#"{"stop_reason":"end_turn"}"#, r#"{"type":"message_stop"}"#],
        ),
        (Protocol::Chat, &[TEXT, r#"{"finish_reason":"stop"}"#, "[DONE]"]),
    ];

    fn is_whole(protocol: Protocol, events: &[&str]) -> bool {
        let body = format!("data: {}\n\n", events.join("\n\ndata: "));
        protocol.is_whole("HTTP/1.1 200 OK", body.as_bytes(), b"END")
    }

    #[test]
    fn a_stream_needs_its_last_word_and_its_ending() {
        for (protocol, events) in STREAMS {
            assert!(is_whole(protocol, events));
            for missing in 0..events.len() {
                let rest = [&events[..missing], &events[missing + 1..]].concat();
                assert!(!is_whole(protocol, &rest), "{rest:?}");
            }
        }
    }

    #[test]
    fn an_error_event_fails_a_stream_that_ends_normally() {
        for (protocol, events) in STREAMS {
            for error in [r#"{"type":"error"}"#, r#"{"error":{"message":"no"}}"#] {
                assert!(!is_whole(protocol, &[&[error], events].concat()));
            }
        }
    }

    #[test]
    fn an_error_status_counts_only_where_it_is_expected() {
        let refused =
            |protocol: Protocol| protocol.is_whole("HTTP/1.1 400", TEXT.as_bytes(), b"END");
        assert!(refused(Protocol::Any) && !refused(Protocol::Chat));
    }
}
