//! Finds the declared tool that an upstream means by a name.

use std::collections::{BTreeMap, HashMap};
use std::ops::Bound;
use std::sync::OnceLock;

use crate::json::SPACE;
use crate::tools::{ClientTool, ToolType, flat_name};

/// The request's tools, under the flat names that the upstream was given.
pub struct ToolNames {
    pub client_tools: BTreeMap<String, ClientTool>,
    /// Flat and bare names in lower case; None where two tools share one.
    aliases: OnceLock<HashMap<String, Option<String>>>,
}

impl ToolNames {
    pub fn new(client_tools: BTreeMap<String, ClientTool>) -> Self {
        Self { client_tools, aliases: OnceLock::new() }
    }

    /// The flat name of the one tool that fits, if exactly one does.
    pub fn resolve(&self, name: &str) -> Option<&str> {
        let exact = |name: &str| self.client_tools.get_key_value(name).map(|(flat, _)| &**flat);
        let alias = |name: &str| self.aliases().get(&name.to_ascii_lowercase())?.as_deref();
        exact(name).or_else(|| {
            let name = name.trim_matches(SPACE);
            let name = name.strip_prefix("functions.").unwrap_or(name);
            let flat = (name.rsplit_once('.'))
                .map_or(name.into(), |(namespace, bare)| flat_name(namespace, bare.into()));
            exact(name).or_else(|| exact(&flat)).or_else(|| alias(name)).or_else(|| alias(&flat))
        })
    }

    /// The tool as the client declared it. An undeclared name passes as it is.
    pub fn client_tool(&self, name: &str) -> ClientTool {
        match self.resolve(name) {
            Some(flat) => self.client_tools[flat].clone(),
            None => ClientTool {
                kind: ToolType::Function,
                namespace: String::new(),
                name: name.into(),
                built_in: None,
            },
        }
    }

    /// The type of the built-in tool that this name means, if it means one.
    pub fn built_in(&self, name: &str) -> Option<&str> {
        let client_tool = &self.client_tools[self.resolve(name)?];
        client_tool.built_in.as_ref().map(|_| &*client_tool.name)
    }

    /// Whether a longer declared name starts with this one.
    pub fn is_prefix(&self, name: &str) -> bool {
        let mut later =
            self.client_tools.range::<str, _>((Bound::Excluded(name), Bound::Unbounded));
        later.next().is_some_and(|(flat, _)| flat.starts_with(name))
    }

    fn aliases(&self) -> &HashMap<String, Option<String>> {
        self.aliases.get_or_init(|| {
            let mut aliases = HashMap::new();
            for (flat, client_tool) in &self.client_tools {
                for alias in [flat, &client_tool.name] {
                    let owner: &mut Option<String> =
                        aliases.entry(alias.to_ascii_lowercase()).or_insert(Some(flat.clone()));
                    owner.take_if(|owner| owner != flat);
                }
            }
            aliases
        })
    }
}
