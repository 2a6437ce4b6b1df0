//! Claude's rules for `cache_control`, on whichever protocol it is reached.

use crate::content::Part;
use crate::fields::Notes;
use crate::history::{Block, History, Role};
use crate::tape::Value;

const MAX_BREAKPOINTS: usize = 4;

/// Whether the prompt is likely to be sent again, which repays the price of caching it.
pub fn is_reused(root: Value, history: &History) -> bool {
    !root.get("prompt_cache_key").text().is_empty()
        || history.turns.iter().any(|turn| turn.role == Role::Assistant)
}

/// Keeps the client's last four markers. Returns how many it set.
pub fn cap_breakpoints(history: &mut History, notes: &mut Notes) -> usize {
    let is_marked = |part: &&mut Part| part.cache.is_some();
    let mut marked: Vec<_> = history.system.iter_mut().filter(is_marked).collect();
    for turn in &mut history.turns {
        let mut in_results = Vec::new();
        for block in &mut turn.blocks {
            match block {
                Block::Part(part) => marked.extend(Some(part).filter(is_marked)),
                Block::Call(call) => {
                    in_results.extend(call.result.iter_mut().flatten().filter(is_marked))
                }
                Block::Reasoning(_) => {}
            }
        }
        marked.append(&mut in_results);
    }
    for part in marked.iter_mut().rev().skip(MAX_BREAKPOINTS) {
        notes.drop("cache_control");
        part.cache = None;
    }
    marked.len()
}
