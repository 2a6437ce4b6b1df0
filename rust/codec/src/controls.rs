//! Decides what Chat and Messages share: effort, forced tools, output format and output limit.

use crate::content::Part;
use crate::dialect::{Dialect, Effort, EffortChange, Plan, StructuredOutput, Support, Target};
use crate::fields::{
    FieldType, FieldTypes, Notes, Result, check_shape, required, unknown, unsupported, within_param,
};
use crate::history::{History, Role, Turn};
use crate::request::Request;
use crate::tape::Value;
use crate::text::{Compact, Members};
use crate::tools::{Choice, sanitise};

const MAX_REPORTED: usize = 32;
const MAX_TOP_LOGPROBS: f64 = 20.0;
const NEEDS_RESPONSES: &str = r#"reach this model only through the Responses API: set protocol = "responses" on its upstream"#;
const FORMAT: FieldTypes = &[
    ("type", FieldType::String),
    ("name", FieldType::String),
    ("description", FieldType::String),
    ("strict", FieldType::Boolean),
];

/// The format that the upstream enforces.
pub enum Format {
    Text,
    Json,
    Schema(Vec<u8>),
}

/// A request's settings, reduced to what the route can honour.
pub struct Controls<'a> {
    pub dialect: &'a Dialect,
    pub notes: &'a mut Notes,
    pub effort: &'a Effort,
    pub format: Format,
    pub max_tokens: Option<u64>,
    pub top_logprobs: Option<usize>,
}

impl<'a> Controls<'a> {
    /// Decides them all. What the upstream cannot enforce goes into the history's prompt.
    pub fn resolve(
        request: &Request,
        history: &mut History,
        target: &'a Target,
        plan: &Plan,
        notes: &'a mut Notes,
    ) -> Result<Self> {
        let (root, dialect, named_effort) =
            (request.root(), &target.dialect, history.effort.string());
        let Some(effort) = dialect.efforts.get(&*named_effort) else {
            return unknown("reasoning.effort", &named_effort);
        };
        match effort.note {
            EffortChange::Dropped => notes.drop("reasoning.effort"),
            EffortChange::Clamped => notes.repair("effort_clamped"),
            EffortChange::Kept => {}
        }
        let mut controls = Self {
            dialect,
            notes,
            effort,
            format: Format::Text,
            max_tokens: None,
            top_logprobs: None,
        };
        controls.choose(request, history, plan)?;
        if history.format.is_given() && !request.compacts {
            controls.format = within_param("text.format", controls.format(history, plan))?;
        }
        controls.report_untranslated(root);
        let stream = plan.stream || dialect.quirks.always_stream;
        controls.top_logprobs = controls.top_logprobs(request, history, stream)?;
        let reasons = root.get("reasoning").get("summary").is_given()
            || history.effort.is_given() && named_effort != "none";
        let needs_room = request.compacts
            || reasons
            || controls.effort.thinks
            || !history.tools.declared.is_empty();
        let mut default = dialect.default_max_tokens.filter(|_| !needs_room);
        if dialect.traits.requires_output_limit {
            let limit = default.unwrap_or(dialect.quirks.max_tokens);
            default = Some(limit.min(plan.output_room.unwrap_or(limit)));
        }
        // The client's limit is for its answer, not for a summary that it did not ask for.
        let limit = root.get("max_output_tokens").number().filter(|_| !plan.checkpoint);
        controls.max_tokens = limit.map(|whole| whole as u64).or(default);
        controls.notes.output_limit = controls.max_tokens;
        Ok(controls)
    }

    fn rejects(&self, name: &str) -> bool {
        self.dialect.rejects(name) || self.effort.rejects(name)
    }

    /// Whether the upstream takes this field. If not, it is reported as dropped.
    pub fn allow_or_drop(&mut self, name: &str) -> bool {
        let rejected = self.rejects(name);
        if rejected {
            self.notes.drop(name);
        }
        !rejected
    }

    /// Sets the fields that the route forwards though the API does not define them.
    pub fn pass_fields<'b>(&self, root: Value<'b>, body: &mut Members<'b>)
    where
        'a: 'b,
    {
        for name in &self.dialect.quirks.passes {
            if let Some(value) = root.get(name).given() {
                body.set(name, value.raw());
            }
        }
    }

    /// Turns reasoning off, and reports the effort as dropped.
    pub fn disable_thinking(&mut self) {
        self.notes.drop("reasoning.effort");
        self.effort = &self.dialect.efforts["none"];
    }

    fn choose(&mut self, request: &Request, history: &mut History, plan: &Plan) -> Result {
        let (tools, quirks) = (&mut history.tools, &self.dialect.quirks);
        tools.choose(request.root().get("tool_choice"))?;
        if request.compacts {
            (tools.choice, tools.named) = (Choice::None, None);
        }
        self.admit_tools(history)?;
        if history.tools.choice == Choice::Required
            && quirks.forced_tools == Support::No
            && quirks.bound_signatures
        {
            self.ask_for_call(history);
        }
        let tools = &mut history.tools;
        let forced = tools.choice == Choice::Required;
        if let Some(named) =
            tools.named.take_if(|_| !quirks.named_choice || quirks.forced_tools == Support::No)
        {
            tools.narrow(&[named]);
        }
        if forced && quirks.forced_tools == Support::No {
            self.notes.drop("tool_choice");
            history.system.push(Part::plain(&self.dialect.prompts.must_call));
            tools.choice = Choice::Auto;
        } else if forced && quirks.forced_tools == Support::WithoutThinking && self.effort.thinks {
            self.disable_thinking();
        }
        tools.repair_schemas(plan.repair, self.notes);
        Ok(())
    }

    fn admit_tools(&mut self, history: &History) -> Result {
        let support = self.dialect.quirks.takes_tools;
        if support == Support::Yes || !history.tools.any_enabled() {
            return Ok(());
        }
        if support == Support::No {
            return unsupported("tools", NEEDS_RESPONSES);
        }
        if self.effort.thinks {
            self.notes.drop("reasoning.effort");
        }
        self.effort = &self.dialect.efforts["none"];
        Ok(())
    }

    /// In a last message, since a change to `system` or `tools` would void earlier reasoning.
    fn ask_for_call(&mut self, history: &mut History) {
        let (tools, prompts) = (&mut history.tools, &self.dialect.prompts);
        self.notes.drop("tool_choice");
        self.notes.instruction = match tools.named.take() {
            Some(named) => format!("{}{}", prompts.must_call_named, tools.name(named)),
            None => prompts.must_call.clone(),
        };
        history.turns.push(Turn::new(Role::User, [Part::plain(&self.notes.instruction)]));
        tools.choice = Choice::Auto;
    }

    /// What the upstream cannot enforce is asked for in the prompt.
    fn format(&mut self, history: &mut History, plan: &Plan) -> Result<Format> {
        let (wanted, dialect) = (history.format, self.dialect);
        check_shape(wanted, FORMAT)?;
        let (support, mut prompt) =
            (dialect.quirks.structured_output, dialect.prompts.json_prompt.clone());
        let has_json_mode = support != StructuredOutput::Prompt && dialect.traits.has_json_mode;
        match &*required(wanted, "type")?.string() {
            "text" => return Ok(Format::Text),
            "json_object" if has_json_mode => return Ok(Format::Json),
            "json_object" => {}
            "json_schema" => {
                let given = required(wanted, "schema")?;
                let (schema, enforced) = match plan.repair {
                    Some(repair) if dialect.traits.restricts_output_schema => {
                        repair(given.raw(), true)
                    }
                    _ => (given.raw().to_vec(), true),
                };
                if enforced && support == StructuredOutput::JsonSchema {
                    return Ok(Format::Schema(schema));
                }
                prompt = prompt + &dialect.prompts.schema_prompt + &Compact(given).string();
            }
            other => return unknown("type", other),
        }
        self.notes.repair("format_prompted");
        history.system.push(Part::plain(&prompt));
        Ok(if has_json_mode { Format::Json } else { Format::Text })
    }

    /// The alternatives to give for each token. None if no log probabilities are to be read.
    fn top_logprobs(
        &mut self,
        request: &Request,
        history: &History,
        stream: bool,
    ) -> Result<Option<usize>> {
        let [top, include] = request.root().get_all(["top_logprobs", "include"]);
        let top = top.number().unwrap_or(0.0);
        let is_included =
            include.items().any(|entry| entry.string() == "message.output_text.logprobs");
        if top == 0.0 && !is_included || request.compacts {
            return Ok(None);
        }
        let streams_tools = stream && history.tools.any_enabled();
        let is_rejected = self.rejects("include.logprobs")
            || self.rejects("logprobs")
            || streams_tools && self.rejects("include.logprobs.streamed_tools");
        if self.dialect.traits.has_logprobs && !is_rejected {
            if !(0.0..=MAX_TOP_LOGPROBS).contains(&top) {
                return unsupported(
                    "top_logprobs",
                    format!("must be from 0 to {MAX_TOP_LOGPROBS}"),
                );
            }
            return Ok(Some(if top != 0.0 && self.allow_or_drop("top_logprobs") {
                top as usize
            } else {
                0
            }));
        }
        if top != 0.0 {
            self.notes.drop("top_logprobs");
        }
        if is_included {
            self.notes.drop("include.logprobs");
        }
        Ok(None)
    }

    fn report_untranslated(&mut self, root: Value) {
        let unknown = self.dialect.vocabulary.translated.iter().flat_map(|(parent, translated)| {
            let members = if parent.is_empty() { root } else { root.get(parent) }.members();
            let passed = if parent.is_empty() { &self.dialect.quirks.passes[..] } else { &[] };
            let known = translated.iter().chain(passed);
            members
                .filter(move |(name, value)| value.is_given() && !known.clone().any(|k| k == name))
                .map(move |(name, _)| (parent, name))
        });
        for (position, (parent, name)) in unknown.take(MAX_REPORTED + 1).enumerate() {
            // The client chose the name, and it goes in a header.
            let path = format!("{parent}.{}", sanitise(name, 64));
            self.notes.drop(match path.trim_start_matches('.') {
                _ if position == MAX_REPORTED => "...",
                "" => "_",
                path => path,
            });
        }
        if root
            .get("truncation")
            .given()
            .is_some_and(|mode| !matches!(&*mode.string(), "auto" | "disabled"))
        {
            self.notes.drop("truncation");
        }
        let reasoning = root.get("reasoning");
        if reasoning
            .get("context")
            .given()
            .is_some_and(|context| !matches!(&*context.string(), "auto" | "all_turns"))
        {
            self.notes.drop("reasoning.context");
        }
    }
}
