//! Strict access to what clients send: a wrong type is a refusal that names the field.

use crate::tape::Value;

/// A 400: `param` is the path of the offending field, `problem` what is wrong with it.
#[derive(Debug)]
pub struct Refusal {
    pub code: &'static str,
    pub param: String,
    pub problem: String,
}

/// A value, or the refusal of the request.
pub type Result<T = ()> = std::result::Result<T, Box<Refusal>>;

/// A refusal with this error code.
pub fn refuse<T>(code: &'static str, param: &str, problem: impl Into<String>) -> Result<T> {
    Err(Box::new(Refusal { code, param: param.into(), problem: problem.into() }))
}

/// The refusal of a value that is well formed but cannot be served.
pub fn unsupported<T>(param: &str, problem: impl Into<String>) -> Result<T> {
    refuse("unsupported_value", param, problem)
}

/// The refusal of a name that the API does not have.
pub fn unknown<T>(param: &str, value: &str) -> Result<T> {
    let shown: String = value.chars().take(64).collect();
    unsupported(param, format!("has the unknown value '{shown}'"))
}

/// Puts a parent's name before the `param` of any refusal.
pub fn within_param<T>(parent: &str, result: Result<T>) -> Result<T> {
    result.map_err(|mut refusal| {
        let separator = if refusal.param.is_empty() { "" } else { "." };
        refusal.param = format!("{parent}{separator}{}", refusal.param);
        refusal
    })
}

/// Reads each entry of an array. A refusal's `param` gets the entry's index.
pub fn for_each_item<'a>(
    array: Value<'a>,
    param: &str,
    mut read: impl FnMut(Value<'a>) -> Result,
) -> Result {
    for (index, value) in array.items().enumerate() {
        if let refused @ Err(_) = read(value) {
            return within_param(&format!("{param}[{index}]"), refused);
        }
    }
    Ok(())
}

/// The value, or a refusal if it is absent or null.
#[inline]
pub fn required<'a>(object: Value<'a>, key: &str) -> Result<Value<'a>> {
    match object.get(key).given() {
        Some(value) => Ok(value),
        None => refuse("missing_required_parameter", key, "is required"),
    }
}

/// The JSON type that a field must have.
#[derive(Clone, Copy)]
pub enum FieldType {
    String,
    Boolean,
    Integer,
    Number,
    Array,
    Object,
    StringOrArray,
    StringOrObject,
    Nested(FieldTypes),
}

/// The fields of an object, by name.
pub type FieldTypes = &'static [(&'static str, FieldType)];

pub const TYPED: FieldTypes = &[("type", FieldType::String)];

/// Checks the type of each field that is given.
#[inline]
pub fn check_shape(object: Value, shape: FieldTypes) -> Result {
    if !object.is_object() {
        return refuse("invalid_type", "", "must be an object");
    }
    for (key, kind) in shape {
        let Some(value) = object.get(key).given() else { continue };
        let (is_valid, expected) = match kind {
            FieldType::String => (value.is_string(), "a string"),
            FieldType::Boolean => (value.flag().is_some(), "a boolean"),
            FieldType::Integer => (value.is_integer(), "an integer"),
            FieldType::Number => (value.number().is_some(), "a number"),
            FieldType::Array => (value.is_array(), "an array"),
            FieldType::Object => (value.is_object(), "an object"),
            FieldType::StringOrArray => {
                (value.is_string() || value.is_array(), "a string or an array")
            }
            FieldType::StringOrObject => {
                (value.is_string() || value.is_object(), "a string or an object")
            }
            FieldType::Nested(inner) => {
                within_param(key, check_shape(value, inner))?;
                continue;
            }
        };
        if !is_valid {
            return refuse("invalid_type", key, format!("must be {expected}"));
        }
    }
    Ok(())
}

/// `web_search_preview` belongs to `web_search`.
pub fn tool_family<'a>(kind: &str, families: &'a [String]) -> Option<&'a str> {
    let is_member = |name: &&str| {
        kind.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with('_'))
    };
    families.iter().map(String::as_str).find(is_member)
}

/// What was left out or changed. The names must be safe in a header.
#[derive(Default)]
pub struct Notes {
    pub dropped: Vec<String>,
    pub repaired: Vec<&'static str>,
    pub opaque: Vec<Vec<u8>>,
    pub output_limit: Option<u64>,
    /// Added as a last user message; the reply's reasoning keeps a copy.
    pub instruction: String,
}

impl Notes {
    pub(crate) fn drop(&mut self, name: &str) {
        if !self.dropped.iter().any(|known| known == name) {
            self.dropped.push(name.into());
        }
    }

    pub(crate) fn repair(&mut self, name: &'static str) {
        if !self.repaired.contains(&name) {
            self.repaired.push(name);
        }
    }
}
