"""Clients of the Chat Completions API, such as OpenCode."""
