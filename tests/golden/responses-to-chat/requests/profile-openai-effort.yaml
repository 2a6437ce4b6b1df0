# OpenAI's reasoning models refuse max_tokens and sampling, and this one has no xhigh.
route: {profile: openai, model: gpt-5}
request: {reasoning: {effort: xhigh}, temperature: 0.2, max_output_tokens: 500, prompt_cache_key: k}
--- # expected
upstream_request:
  model: gpt-5
  stream: true
  stream_options: {include_usage: true}
  max_completion_tokens: 500
  prompt_cache_key: k
  reasoning_effort: high
  messages: [{role: user, content: Hi}]
dropped: [temperature]
repaired: [effort_clamped]
