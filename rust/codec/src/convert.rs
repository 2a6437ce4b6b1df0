//! Picks the writer and the reader for a route's protocol.

use std::collections::BTreeMap;

use crate::builder::Builder;
use crate::chat_reader::ChatReader;
use crate::controls::Controls;
use crate::dialect::{Plan, Protocol, Target};
use crate::envelope::Envelope;
use crate::fields::{Notes, Result, unsupported};
use crate::history::History;
use crate::messages_reader::MessagesReader;
use crate::reply::{Reader, Reply};
use crate::request::Request;
use crate::responses_reader::ResponsesReader;
use crate::seal::Sealer;
use crate::{chat_writer, messages_writer, responses_writer};

impl Request {
    /// The upstream request body, and the reader of its reply.
    pub fn convert(
        &self,
        target: &Target,
        sealer: &Sealer,
        trace_id: &str,
        now: u64,
        plan: &Plan,
    ) -> Result<(Vec<u8>, Reply)> {
        let (dialect, mut notes) = (&target.dialect, Notes::default());
        let is_empty = self.input().items().next().is_none()
            && self.root().get("instructions").text().is_empty();
        if is_empty && self.flag("generate") != Some(false) {
            return unsupported("input", "is empty");
        }
        if self.had_lone_surrogates {
            notes.repair("lone_surrogate");
        }
        let stream = plan.stream || dialect.quirks.always_stream;
        let mut body = Vec::with_capacity(self.size() + self.size() / 8 + 256);
        let mut origins = BTreeMap::new();
        let reader: Box<dyn Reader> = if dialect.protocol == Protocol::Responses {
            responses_writer::write(
                &mut body,
                self,
                dialect,
                sealer,
                stream,
                plan.checkpoint,
                &mut notes,
            )?;
            let limit = self.root().get("max_output_tokens").number().filter(|_| !plan.checkpoint);
            notes.output_limit = limit.map(|whole| whole as u64);
            Box::new(ResponsesReader::default())
        } else {
            let mut history = History::read(self, dialect, sealer, &mut notes)?;
            let controls = Controls::settle(self, &mut history, target, plan, &mut notes)?;
            let is_chat = dialect.protocol == Protocol::Chat;
            let write = if is_chat { chat_writer::write } else { messages_writer::write };
            write(&mut body, self, &mut history, controls, stream);
            origins = history.tools.origins();
            if is_chat {
                Box::new(ChatReader::new(dialect))
            } else {
                Box::new(MessagesReader::new(&dialect.vocabulary))
            }
        };
        let envelope = Envelope::new(self.root(), &dialect.public_name, trace_id, now, plan);
        let builder = Builder::new(
            envelope,
            sealer.clone(),
            &dialect.issuer,
            origins,
            self.compacts,
            plan.checkpoint,
        );
        Ok((body, Reply::new(reader, builder, notes)))
    }
}
