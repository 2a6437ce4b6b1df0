# Claude 4.5 thinks within a budget below max_tokens, and then takes no temperature.
route: {profile: anthropic, model: claude-sonnet-4-5}
request: {reasoning: {effort: high}, max_output_tokens: 8000, temperature: 0.2}
--- # expected
upstream_request:
  model: claude-sonnet-4-5
  max_tokens: 8000
  stream: true
  thinking: {type: enabled, budget_tokens: 6000}
  messages: [{role: user, content: [{type: text, text: Hi}]}]
dropped: [temperature]
repaired: []
