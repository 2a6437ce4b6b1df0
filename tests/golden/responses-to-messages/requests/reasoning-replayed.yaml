# Thinking and redacted thinking return unchanged and in order.
route: {profile: anthropic, model: claude-sonnet-4-5}
earlier_turn:
  upstream_reply:
    type: message
    content:
    - {type: thinking, thinking: Ask the tool., signature: c2lnbmVk}
    - {type: redacted_thinking, data: aGlkZGVu}
    - {type: tool_use, id: toolu_1, name: weather, input: {city: Oslo}}
    stop_reason: tool_use
request:
  reasoning: {effort: low}
  tools: [{type: function, name: weather}]
  input: [{role: user, content: Hi}, $earlier_output, {type: function_call_output, call_id: toolu_1, output: snow}]
--- # expected
upstream_request:
  model: claude-sonnet-4-5
  max_tokens: 64000
  stream: true
  thinking: {type: enabled, budget_tokens: 2048}
  tools:
  - name: weather
    input_schema: {type: object, properties: {}}
    cache_control: {type: ephemeral}
  messages:
  - {role: user, content: [{type: text, text: Hi, cache_control: {type: ephemeral}}]}
  - role: assistant
    content:
    - {type: thinking, thinking: Ask the tool., signature: c2lnbmVk}
    - {type: redacted_thinking, data: aGlkZGVu}
    - {type: tool_use, id: toolu_1, name: weather, input: {city: Oslo}}
  - role: user
    content:
    - type: tool_result
      tool_use_id: toolu_1
      content: [{type: text, text: snow}]
      cache_control: {type: ephemeral}
dropped: []
repaired: []
