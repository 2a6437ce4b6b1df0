//! Coerces what a native upstream sends to the types that SDKs expect.
//!
//! Both engines read the types from `codec/shapes.json`, in a small subset of JSON Schema.

use std::borrow::Cow;
use std::sync::LazyLock;

use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::tape::Value;
use crate::text::{Members, put_list};

/// A type. A member that does not fit gets its `default`, or else is left out.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Shape {
    pub r#type: String,
    r#enum: Vec<String>,
    any_of: Vec<Shape>,
    items: Option<Box<Shape>>,
    pub properties: IndexMap<String, Shape>,
    /// Of the members that `properties` does not name.
    values: Option<Box<Shape>>,
    /// What else must hold, by the object's `type`.
    pub variants: IndexMap<String, Shape>,
    pub default: Option<Box<RawValue>>,
    /// Without it, the object or array that holds it does not fit.
    pub required: bool,
}

/// The types that the reader checks.
#[derive(Deserialize)]
pub struct Shapes {
    pub annotation: Shape,
    pub logprobs: Shape,
    pub built_in: IndexMap<String, Shape>,
    pub message: Shape,
    pub call: Shape,
    pub settings: Shape,
}

pub static SHAPES: LazyLock<Shapes> = LazyLock::new(|| {
    serde_json::from_str(include_str!("../../../python/respgate/codec/shapes.json"))
        .expect("the shapes are valid")
});

/// An object's members, each on one line.
pub fn members_of(object: Value<'_>) -> Members<'_> {
    Members(object.members().map(|(key, value)| (key.into(), value.one_line())).collect())
}

/// The value in that shape, if it can take it. It is borrowed only if it needed no change.
pub fn coerce<'a>(value: Value<'a>, shape: &'a Shape) -> Option<Cow<'a, [u8]>> {
    let is_listed = || shape.r#enum.iter().any(|listed| *listed == value.string());
    let is_valid = match (&*shape.r#type, &shape.items) {
        ("string", _) => value.is_string() && (shape.r#enum.is_empty() || is_listed()),
        ("integer", _) => value.count().is_some(),
        ("number", _) => value.number().is_some(),
        ("boolean", _) => value.flag().is_some(),
        ("array", Some(items)) if value.is_array() => {
            let entries: Vec<_> = value.items().map(|entry| coerce(entry, items)).collect();
            if entries.iter().all(|entry| matches!(entry, Some(Cow::Borrowed(_)))) {
                return Some(value.one_line());
            }
            let mut out = Vec::new();
            put_list(&mut out, "[", entries.iter().flatten(), "]", |out, entry| put!(out, entry));
            return (!items.required || !entries.contains(&None)).then_some(out.into());
        }
        ("object", _) if value.is_object() => return coerce_object(value, shape),
        _ => return shape.any_of.iter().find_map(|choice| coerce(value, choice)),
    };
    is_valid.then(|| value.raw().into())
}

fn coerce_object<'a>(value: Value<'a>, shape: &'a Shape) -> Option<Cow<'a, [u8]>> {
    if let Some(values) = &shape.values {
        value.members().try_for_each(|(_, member)| coerce(member, values).map(drop))?;
    }
    if shape.properties.is_empty() {
        return Some(value.one_line());
    }
    let mut rebuilt = None;
    let variant = shape.variants.get(&*value.get("type").string());
    for (name, inner) in [shape].into_iter().chain(variant).flat_map(|shape| &shape.properties) {
        let default = || inner.default.as_ref().map(|raw| raw.get().as_bytes().into());
        let given = value.get(name);
        let member = coerce(given, inner);
        let is_unchanged = match &member {
            Some(member) => matches!(member, Cow::Borrowed(_)),
            None => !given.exists() && !inner.required && inner.default.is_none(),
        };
        if is_unchanged && rebuilt.is_none() {
            continue;
        }
        let members = rebuilt.get_or_insert_with(|| members_of(value));
        match member.or_else(default) {
            Some(member) => members.set(name, member),
            None if inner.required => return None,
            None => drop(members.0.shift_remove(name.as_str())),
        }
    }
    Some(rebuilt.map_or_else(|| value.one_line(), |members| json!(members).into()))
}
