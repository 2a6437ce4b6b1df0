"""The `mcp` tool. Only `sdk` needs the extra, and it is imported on first use."""
