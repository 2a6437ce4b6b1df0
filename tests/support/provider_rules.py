"""What each model is documented to refuse, written apart from `profiles.toml`.

The sources are those that the profiles cite. A broken rule raises AssertionError.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Model:
    """A model on one endpoint."""

    profile: str
    protocol: str
    name: str
    efforts: str  # the values that it takes
    thinking: str = ""  # the values of `thinking.type`
    thinks_unasked: bool = True
    sampling: str = "always"  # or "never", "without thinking"
    forced: str = "always"  # or "never", "without thinking", "unnamed"

    def __str__(self):
        return f"{self.profile}-{self.protocol}-{self.name}"

    def thinks(self, body):
        kind, effort = body.get("thinking", {}).get("type"), effort_in(body)
        switch = body.get("enable_thinking", body.get("reasoning", {}).get("enabled"))
        if kind in ("disabled", "between_tools") or effort == "none" or switch is False:
            return False
        return bool(kind or effort or switch or self.thinks_unasked)

    def check(self, body):
        assert effort_in(body) in (None, *self.efforts.split()), "effort"
        assert body.get("thinking", {}).get("type") in (None, *self.thinking.split()), "thinking"
        allowed = ("always",) if self.thinks(body) else ("always", "without thinking")
        assert "temperature" not in body or self.sampling in allowed, "sampling"
        choice = body.get("tool_choice", "auto")
        kind = choice if isinstance(choice, str) else choice["type"]
        if kind in ("required", "any"):
            assert self.forced in (*allowed, "unnamed"), "forced tool"
        elif kind != "auto":
            assert self.forced in allowed, "named tool"


def effort_in(body):
    nested = body.get("reasoning") or body.get("output_config") or {}
    return body.get("reasoning_effort") or nested.get("effort")


THREE, FOUR, FIVE = "low medium high", "low medium high xhigh", "low medium high xhigh max"
SPARSE, SWITCH, IF_OFF = "low high max", "enabled disabled", "without thinking"


def _claude(name, off, forced):
    return Model("anthropic", "messages", name, FIVE, f"adaptive {off}", True, "never", forced)


MODELS = [
    _claude("claude-sonnet-5", "disabled", "always"),
    _claude("claude-sonnet-5@20260601", "disabled", "always"),
    _claude("global.anthropic.claude-opus-5-v1:0", "disabled", "always"),
    _claude("claude-fable-5", "", "always"),
    _claude("claude-fable-5-1", "", "never"),
    _claude("claude-haiku-5-5", "disabled", "always"),
    _claude("anthropic/claude-sonnet-5.5", "between_tools", "never"),
    _claude("claude-sonnet-5-6", "", "never"),
    _claude("claude-sonnet-7", "", "never"),
    Model("deepseek", "chat", "deepseek-flash", SPARSE, SWITCH, forced=IF_OFF),
    Model("deepseek", "messages", "deepseek-flash", SPARSE, f"{SWITCH} adaptive", forced=IF_OFF),
    Model("minimax", "messages", "MiniMax-M4", FIVE, "adaptive enabled"),
    Model("minimax", "chat", "MiniMax-M3.1-Flash", FIVE),
    Model("kimi", "chat", "kimi-k3.1-pro", SPARSE, sampling="never", forced="unnamed"),
    Model("kimi", "chat", "kimi-k4", SPARSE, sampling="never", forced="unnamed"),
    Model("kimi", "chat", "kimi-k2.7-code", "", "enabled", sampling="never", forced="never"),
    Model("kimi", "chat", "kimi-k2.6", "", SWITCH, sampling="never", forced="never"),
    Model("openai", "chat", "gpt-4.1", "", thinks_unasked=False),
    Model("openai", "responses", "gpt-4.1", "", thinks_unasked=False),
    Model("openai", "responses", "gpt-5-2025-08-07", f"minimal {THREE}", sampling="never"),
    Model("openai", "chat", "gpt-5.1", f"none {THREE}", "", False, IF_OFF),
    Model("openai", "responses", "gpt-5.4-mini", f"none {FOUR}", "", False, IF_OFF),
    Model("openai", "responses", "gpt-5.5-pro", "medium high xhigh", sampling="never"),
    Model("openai", "chat", "gpt-5.6-sol", f"none {FOUR}", sampling=IF_OFF),
    Model("openai", "responses", "gpt-6.1-terra", f"none {FIVE}", sampling=IF_OFF),
    Model("azure", "responses", "prod-gpt-6.1-sol", FIVE, sampling="never"),
    Model("bedrock", "responses", "openai.gpt-7", FIVE, sampling="never"),
    Model("xai", "chat", "grok-4.3", f"none {THREE}"),
    Model("xai", "chat", "grok-4.5", THREE),
    Model("xai", "responses", "grok-4.7", FOUR),
    Model("xai", "chat", "grok-4.20-reasoning", ""),
    Model("zai", "chat", "glm-5.3", SPARSE, "enabled", forced="never"),
    Model("zai", "chat", "glm-4.7", "", SWITCH, forced="never"),
    Model("mistral", "chat", "codestral-latest", "", thinks_unasked=False),
    Model("mistral", "chat", "mistral-medium-latest", "none high", thinks_unasked=False),
    Model("mistral", "chat", "mistral-large-4", THREE),
    Model("mistral", "chat", "mistral-5-flash", SPARSE),
    Model("ollama", "chat", "qwen3:8b", f"none {THREE} max"),
    Model("ollama", "chat", "qwen3-coder:30b", "none", thinks_unasked=False),
    Model("ollama", "chat", "llama3.2", "none", thinks_unasked=False),
    Model("vllm", "chat", "Qwen/Qwen3-8B", f"none minimal {FIVE}"),
    Model("vllm", "chat", "openai/gpt-oss-20b", THREE),
    Model("vllm", "chat", "mistralai/Mistral-Small-4", "none high", thinks_unasked=False),
    Model("sglang", "chat", "Qwen/Qwen3-8B", f"none {THREE} max"),
    Model("groq", "chat", "qwen/qwen3.8-27b", f"none {THREE}"),
    Model("groq", "chat", "qwen/qwen3-32b", "none"),
    Model("groq", "chat", "openai/gpt-oss-120b", THREE),
    Model("qwen", "chat", "qwen3.8-max", "low medium xhigh", forced=IF_OFF),
    Model("gemini", "chat", "gemini-2.5-flash", f"none {THREE}"),
    Model("together", "chat", "Qwen/Qwen3.5-9B", THREE),
    Model("fireworks", "chat", "accounts/fireworks/models/glm-5p3", SPARSE),
    Model("cerebras", "chat", "qwen-3.8-27b", f"none {THREE}"),
    Model("lmstudio", "chat", "m", f"none minimal {FIVE} ultra", "", False, forced="unnamed"),
]
