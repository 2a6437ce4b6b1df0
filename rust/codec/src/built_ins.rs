//! The arguments and results of `shell`, `local_shell` and `apply_patch`.

use indexmap::IndexMap;

use crate::dialect::Prompts;
use crate::fields::{
    FieldType, FieldTypes, Result, check_shape, for_each_item, required, unsupported,
};
use crate::shapes::{SHAPES, coerce};
use crate::tape::Value;
use crate::text::{Compact, Members};

const QUOTED_CHARS: usize = 64;
const SHELL: FieldTypes = &[("environment", FieldType::Nested(ENVIRONMENT))];
const ENVIRONMENT: FieldTypes = &[("type", FieldType::String), ("skills", FieldType::Array)];
const SKILL: FieldTypes =
    &[("name", FieldType::String), ("description", FieldType::String), ("path", FieldType::String)];
const COMMAND_OUTPUT: FieldTypes =
    &[("stdout", FieldType::String), ("stderr", FieldType::String), ("outcome", FieldType::Object)];

/// What a tool's description says of its skills. One that runs in a container is refused.
pub fn describe_skills(tool: Value, prompts: &Prompts) -> Result<String> {
    check_shape(tool, SHELL)?;
    let environment = tool.get("environment");
    if environment.is_given() && environment.get("type").string() != "local" {
        return unsupported("environment", "must be 'local', since this model has no containers");
    }
    let mut lines = String::new();
    for_each_item(environment.get("skills"), "environment.skills", |skill| {
        check_shape(skill, SKILL)?;
        let (name, path) = (required(skill, "name")?.string(), required(skill, "path")?.string());
        lines.extend(["\n- ", &name, " (", &path, "): ", &skill.get("description").string()]);
        Ok(())
    })?;
    Ok(if lines.is_empty() { lines } else { prompts.skills.clone() + &lines })
}

/// The `action` or `operation` that says just what the arguments do, or else why none can.
pub fn fit(tool: &str, arguments: Value) -> std::result::Result<Vec<u8>, String> {
    if !arguments.is_object() {
        return Err("its arguments are not a JSON object".into());
    }
    let shape = &SHAPES.built_in[tool];
    let variant = shape.variants.get(&*arguments.get("type").string());
    let properties: IndexMap<_, _> =
        [shape].into_iter().chain(variant).flat_map(|shape| &shape.properties).collect();
    let mut fitted = Members::default();
    // One without a type means nothing in this variant.
    for (&name, inner) in properties.iter().filter(|(_, inner)| !inner.r#type.is_empty()) {
        let given = arguments.get(name);
        if !given.is_given() && !inner.required {
            if let Some(default) = &inner.default {
                fitted.set(name, default.get().as_bytes());
            }
        } else if coerce(given, inner).is_none()
            || shape.properties[name].required && !given.is_filled()
        {
            return Err(format!("'{name}' is missing or not valid"));
        } else {
            fitted.set(name, json!(Compact(given)));
        }
    }
    let is_known = |name: &str| shape.properties.contains_key(name);
    match arguments.members().find(|(name, given)| !is_known(name) && given.is_given()) {
        Some((name, _)) => {
            let shown: String = name.chars().take(QUOTED_CHARS).collect();
            Err(format!("'{shown}' is not one of its parameters"))
        }
        None => Ok(json!(fitted)),
    }
}

/// Each command's output, and how it ended.
pub fn shell_result(entries: Value, prompts: &Prompts) -> Result<String> {
    let mut texts = Vec::new();
    for_each_item(entries, "output", |entry| {
        check_shape(entry, COMMAND_OUTPUT)?;
        let (stderr, outcome) = (entry.get("stderr").string(), entry.get("outcome"));
        let mut lines = vec![entry.get("stdout").string().into_owned()];
        if !stderr.is_empty() {
            lines.push(prompts.stderr.clone() + &stderr);
        }
        let code = outcome.get("exit_code");
        if outcome.get("type").string() == "timeout" {
            lines.push(prompts.timed_out.clone());
        } else if code.is_integer() {
            lines.push(format!("[{}{}]", prompts.exit_code, Compact(code).string()));
        }
        let lines = lines.iter().filter(|line| !line.is_empty());
        let lines: Vec<_> = lines.map(|line| line.strip_suffix('\n').unwrap_or(line)).collect();
        texts.push(lines.join("\n"));
        Ok(())
    })?;
    Ok(texts.join("\n\n"))
}
