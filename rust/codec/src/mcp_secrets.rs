//! What may be shown or kept of an MCP server that a client names: none of its credentials.

use crate::tape::Value;
use crate::text::{Quoted, put_open_without};

const USUAL_PATHS: [&str; 5] = ["", "/", "/mcp", "/mcp/", "/sse"];

/// Many servers take their key in the path or the query.
fn public_url(url: &str) -> String {
    let Some((scheme, rest)) = url.split_once("://") else { return "<redacted>".into() };
    let (authority, rest) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
    let host = authority.rsplit_once('@').map_or(authority, |(_, host)| host);
    format!("{scheme}://{host}{}", if USUAL_PATHS.contains(&rest) { rest } else { "/<redacted>" })
}

/// Writes an `mcp` tool as OpenAI echoes it.
pub fn put_public_tool(out: &mut Vec<u8>, tool: Value) {
    put_open_without(out, tool, &["authorization", "headers", "server_url"]);
    if let Some(url) = tool.get("server_url").given() {
        put!(out, r#""server_url":"#, Quoted(&public_url(&url.string())), ",");
    }
    put!(out, r#""headers":null}"#);
}
