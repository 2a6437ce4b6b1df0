//! Picks the writer and the reader for a route's protocol.

use std::collections::BTreeMap;

use crate::builder::Builder;
use crate::chat_reader::ChatReader;
use crate::controls::Controls;
use crate::dialect::{Plan, Protocol, Target};
use crate::envelope::Envelope;
use crate::fields::{Notes, Result, unsupported};
use crate::history::History;
use crate::logprobs::Logprobs;
use crate::messages_reader::MessagesReader;
use crate::native_output::NativeOutput;
use crate::reply::{Reply, ReplyReader};
use crate::request::Request;
use crate::responses_reader::ResponsesReader;
use crate::seal::Sealer;
use crate::text::Quoted;
use crate::{chat_writer, messages_writer, responses_writer};

/// Writes the upstream body of a translated request. The flag asks for a stream.
type Writer = fn(&mut Vec<u8>, &Request, &mut History, Controls, bool);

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
        let mut client_tools = BTreeMap::new();
        let mut logprobs = None;
        let mut translate = |write: Writer| -> Result {
            let mut history = History::read(self, dialect, sealer, &mut notes)?;
            let controls = Controls::resolve(self, &mut history, target, plan, &mut notes)?;
            logprobs = controls.top_logprobs.map(|top| Box::new(Logprobs::new(top)));
            write(&mut body, self, &mut history, controls, stream);
            client_tools = history.tools.client_tools();
            Ok(())
        };
        let mut envelope = Envelope::new(self.root(), &dialect.public_name, trace_id, now, plan);
        let reader: Box<dyn ReplyReader> = match dialect.protocol {
            Protocol::Chat => {
                translate(chat_writer::write)?;
                Box::new(ChatReader::new(dialect))
            }
            Protocol::Messages => {
                translate(messages_writer::write)?;
                Box::new(MessagesReader::new(&dialect.vocabulary))
            }
            Protocol::Responses => {
                responses_writer::write(
                    &mut body,
                    self,
                    dialect,
                    sealer,
                    stream,
                    plan.checkpoint,
                    &mut notes,
                )?;
                let limit =
                    self.root().get("max_output_tokens").number().filter(|_| !plan.checkpoint);
                notes.output_limit = limit.map(|whole| whole as u64);
                let input_tools = self.input_tools();
                envelope.request_bytes += input_tools.len();
                envelope.native = Some(Box::new(NativeOutput::new(input_tools)));
                Box::new(ResponsesReader::default())
            }
        };
        let mut origin = json!(r#""issuer":"#, Quoted(&dialect.issuer));
        if !notes.instruction.is_empty() {
            put!(&mut origin, r#","instruction":"#, Quoted(&notes.instruction));
        }
        let mut builder = Builder::new(
            envelope,
            sealer.clone(),
            origin,
            client_tools,
            self.compacts,
            plan.checkpoint,
        );
        builder.logprobs = logprobs;
        Ok((body, Reply::new(reader, builder, notes)))
    }
}
