//! Strict access to what clients send: a wrong type is a refusal that names the field.

use crate::tape::Value;

/// A 400: `param` is the path of the offending field, `problem` what is wrong with it.
#[derive(Debug)]
pub struct Refusal {
    pub code: &'static str,
    pub param: String,
    pub problem: String,
}

pub type Result<T = ()> = std::result::Result<T, Box<Refusal>>;

pub fn refuse<T>(code: &'static str, param: &str, problem: impl Into<String>) -> Result<T> {
    Err(Box::new(Refusal { code, param: param.into(), problem: problem.into() }))
}

pub fn unsupported<T>(param: &str, problem: impl Into<String>) -> Result<T> {
    refuse("unsupported_value", param, problem)
}

pub fn unknown<T>(param: &str, value: &str) -> Result<T> {
    let shown: String = value.chars().take(64).collect();
    unsupported(param, format!("has the unknown value '{shown}'"))
}

pub fn within_param<T>(parent: &str, result: Result<T>) -> Result<T> {
    result.map_err(|mut refusal| {
        let separator = if refusal.param.is_empty() { "" } else { "." };
        refusal.param = format!("{parent}{separator}{}", refusal.param);
        refusal
    })
}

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

#[inline]
pub fn required<'a>(object: Value<'a>, key: &str) -> Result<Value<'a>> {
    match object.get(key).given() {
        Some(value) => Ok(value),
        None => refuse("missing_required_parameter", key, "is required"),
    }
}

#[derive(Clone, Copy)]
pub enum Kind {
    String,
    Boolean,
    Integer,
    Number,
    Array,
    Object,
    StringOrArray,
    StringOrObject,
    Shaped(Shape),
}

pub type Shape = &'static [(&'static str, Kind)];

pub const TYPED: Shape = &[("type", Kind::String)];

/// Checks the type of each field that is given.
#[inline]
pub fn check_shape(object: Value, shape: Shape) -> Result {
    if !object.is_object() {
        return refuse("invalid_type", "", "must be an object");
    }
    for (key, kind) in shape {
        let Some(value) = object.get(key).given() else { continue };
        let (fits, expected) = match kind {
            Kind::String => (value.is_string(), "a string"),
            Kind::Boolean => (value.flag().is_some(), "a boolean"),
            Kind::Integer => (value.is_integer(), "an integer"),
            Kind::Number => (value.number().is_some(), "a number"),
            Kind::Array => (value.is_array(), "an array"),
            Kind::Object => (value.is_object(), "an object"),
            Kind::StringOrArray => (value.is_string() || value.is_array(), "a string or an array"),
            Kind::StringOrObject => {
                (value.is_string() || value.is_object(), "a string or an object")
            }
            Kind::Shaped(inner) => {
                within_param(key, check_shape(value, inner))?;
                continue;
            }
        };
        if !fits {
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
