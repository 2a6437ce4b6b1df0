//! An upstream's token counts, however it spells them, and the rest of what it says of its bill.

use crate::tape::{Document, Value};
use crate::text::{Members, Quoted};

const INPUT: &[&str] = &["prompt_tokens", "input_tokens"];
const OUTPUT: &[&str] = &["completion_tokens", "output_tokens"];
const INPUT_DETAILS: &[&str] =
    &["prompt_tokens_details", "input_tokens_details", "prompt_token_details"];
const OUTPUT_DETAILS: &[&str] = &["completion_tokens_details", "output_tokens_details"];
const CACHED: &[&str] = &[
    "cached_tokens",
    "prompt_cache_hit_tokens",
    "cache_read_input_tokens",
    "cache_read_tokens",
    "num_cached_tokens",
];
const CACHE_WRITES: &[&str] = &[
    "cache_write_tokens",
    "cache_creation_input_tokens",
    "cache_creation_tokens",
    "cache_write_input_tokens",
];
const REASONING: &[&str] = &["reasoning_tokens", "thinking_tokens"];
const MESSAGES_INPUT: [&str; 3] =
    ["input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"];
const NOT_FORWARDED: [&str; 7] = [
    "input_tokens",
    "input_tokens_details",
    "output_tokens",
    "output_tokens_details",
    "total_tokens",
    "service_tier",
    "tool_usage",
];

/// `input` includes `cached` and `cache_writes`; `output` includes `reasoning`.
#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub input: u64,
    pub cached: u64,
    pub cache_writes: u64,
    pub output: u64,
    pub reasoning: u64,
}

fn count(source: Value, name: &str) -> Option<u64> {
    let is_count = |n: &f64| n.fract() == 0.0 && (0.0..=f64::from(u32::MAX)).contains(n);
    source.get(name).number().filter(is_count).map(|whole| whole as u64)
}

/// The first count above zero.
fn first(names: &[&str], sources: &[Value]) -> u64 {
    let counts = sources.iter().flat_map(|source| names.iter().map(|name| count(*source, name)));
    counts.flatten().find(|count| *count > 0).unwrap_or(0)
}

fn details<'a>(usage: Value<'a>, names: &[&str]) -> Value<'a> {
    names.iter().find_map(|name| usage.get(name).filled()).unwrap_or_else(Value::absent)
}

fn or(count: u64, other: u64) -> u64 {
    if count > 0 { count } else { other }
}

/// Collects a reply's usage, which may come in several reports.
#[derive(Default)]
pub struct Meter {
    pub usage: Option<Usage>,
    report: Members<'static>,
    is_native: bool,
}

impl Meter {
    /// A Chat or Responses report, whose input count should include the cached tokens.
    pub fn read_openai(&mut self, usage: Value) {
        if usage.filled().is_none() {
            return;
        }
        self.keep(usage);
        let input_sources = [details(usage, INPUT_DETAILS), usage];
        let (mut input, mut output) = (first(INPUT, &[usage]), first(OUTPUT, &[usage]));
        let mut cached = first(CACHED, &input_sources);
        let mut cache_writes = first(CACHE_WRITES, &input_sources);
        let mut reasoning = first(REASONING, &[details(usage, OUTPUT_DETAILS), usage]);
        let mut uncounted = first(&["total_tokens"], &[usage]).saturating_sub(input + output);
        // Servers in front of Claude may keep its habit of leaving the cache out of the input.
        let in_cache = cached + cache_writes;
        if in_cache > input || uncounted == in_cache && in_cache != reasoning {
            input += in_cache;
            uncounted = uncounted.saturating_sub(in_cache);
        }
        // xAI and Gemini leave reasoning out of the output, but not out of the total.
        if uncounted > 0 && input == 0 {
            input = uncounted;
        } else if uncounted > 0 {
            reasoning = or(reasoning, if output > 0 { uncounted } else { 0 });
            output += uncounted;
        } else if reasoning > output {
            output += reasoning;
        }
        let earlier = self.usage.unwrap_or_default();
        input = or(input, earlier.input);
        if input == earlier.input {
            cached = or(cached, earlier.cached);
            cache_writes = or(cache_writes, earlier.cache_writes);
        }
        if output == 0 {
            (output, reasoning) = (earlier.output, earlier.reasoning);
        }
        if input + output > 0 {
            self.usage = Some(Usage { input, cached, cache_writes, output, reasoning });
        }
    }

    /// A Messages report: three input counts that add up, each repeated or not.
    pub fn read_messages(&mut self, usage: Value) {
        if !usage.get("input_tokens").exists() && !usage.get("output_tokens").exists() {
            return self.read_openai(usage);
        }
        self.keep(usage);
        let earlier = self.usage.unwrap_or_default();
        let fresh = earlier.input.saturating_sub(earlier.cached + earlier.cache_writes);
        let before = [fresh, earlier.cached, earlier.cache_writes];
        let given = MESSAGES_INPUT.map(|name| count(usage, name));
        // A zero means "not repeated", unless the tokens have moved to another count.
        let has_moved = given.iter().zip(before).any(|(now, was)| now.unwrap_or(0) > was);
        let [fresh, cached, cache_writes] = std::array::from_fn(|at| {
            given[at].filter(|now| *now > 0 || has_moved).unwrap_or(before[at])
        });
        self.usage = Some(Usage {
            input: fresh + cached + cache_writes,
            cached,
            cache_writes,
            output: or(first(OUTPUT, &[usage]), earlier.output),
            reasoning: or(first(REASONING, &[details(usage, OUTPUT_DETAILS)]), earlier.reasoning),
        });
    }

    /// A native response object, whose other usage members the client gets too.
    pub fn read_response(&mut self, response: Value) {
        self.is_native = true;
        self.read_openai(response.get("usage"));
        self.read_tier(response.get("service_tier"));
        if let Some(tools) = response.get("tool_usage").filled() {
            self.report.set("tool_usage", json!(tools));
        }
    }

    /// Keeps a `service_tier`, if it is given.
    pub fn read_tier(&mut self, tier: Value) {
        let is_known = || self.report.0.get("service_tier").is_some_and(|was| **was == *tier.raw());
        if !tier.text().is_empty() && !is_known() {
            self.report.set("service_tier", tier.raw().to_vec());
        }
    }

    fn keep(&mut self, usage: Value) {
        for (name, value) in usage.members().filter(|(_, value)| value.is_given()) {
            self.report.set(name.to_owned(), value.one_line().into_owned());
        }
    }

    /// The latest value of each member that the upstream reported.
    pub fn report(&self) -> Vec<u8> {
        json!(self.report)
    }

    /// Writes the `usage` of the response object.
    pub fn put_for_client(&self, out: &mut Vec<u8>) {
        let Usage { input, cached, cache_writes, output, reasoning } =
            self.usage.unwrap_or_default();
        put!(out, r#"{"input_tokens":"#, input);
        put!(out, r#","input_tokens_details":{"cached_tokens":"#, cached);
        put!(out, r#","cache_write_tokens":"#, cache_writes);
        let theirs = self.report.0.get("input_tokens_details").filter(|_| self.is_native);
        if let Some(details) = theirs.and_then(Document::object)
            && let Some(lifetimes) = details.root().get("cache_write_tokens_details").filled()
        {
            let [short, long] =
                ["ttl_30m_tokens", "ttl_12h_tokens"].map(|name| first(&[name], &[lifetimes]));
            put!(out, r#","cache_write_tokens_details":{"ttl_30m_tokens":"#, short);
            put!(out, r#","ttl_12h_tokens":"#, long, "}");
        }
        put!(out, r#"},"output_tokens":"#, output);
        put!(out, r#","output_tokens_details":{"reasoning_tokens":"#, reasoning);
        put!(out, r#"},"total_tokens":"#, input + output);
        for (name, value) in self.report.0.iter().filter(|_| self.is_native) {
            if !NOT_FORWARDED.contains(&&**name) {
                put!(out, ",", Quoted(name), ":", value);
            }
        }
        out.push(b'}');
    }
}
