"""Clients of the Anthropic Messages API, such as Claude Code."""
