//! How much a request may hold. `python/respgate/codec/limits.py` gives the reasons.

use crate::fields::{Result, refuse};

pub const MAX_VALUES: usize = 1_000_000;
pub const MAX_FIELDS: usize = 10_000;
pub const MAX_TOOLS: usize = 50_000;
const MAX_NAME: usize = 512;
pub const INDEXED_VALUES: usize = 50_000;

/// Refuses a name that is too long.
pub fn check_name(name: &str, param: &str) -> Result {
    if name.len() > MAX_NAME {
        return refuse(
            "string_above_max_length",
            param,
            format!("is longer than {MAX_NAME} bytes"),
        );
    }
    Ok(())
}
