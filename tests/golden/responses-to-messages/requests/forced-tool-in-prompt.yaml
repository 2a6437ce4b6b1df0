# This model refuses a forced tool, so the prompt asks for the call.
route: {profile: anthropic, model: claude-opus-5-5}
request: {tools: [{type: function, name: weather}], tool_choice: required}
--- # expected
upstream_request:
  model: claude-opus-5-5
  max_tokens: 128000
  stream: true
  thinking:
    type: adaptive
    display: summarized
    block_binding: {prefix_mismatch_behavior: drop_block}
  tools: [{name: weather, input_schema: {type: object, properties: {}}}]
  messages:
  - role: user
    content:
    - {type: text, text: Hi}
    - {type: text, text: 'Reply with a call to one of your tools, not with text.'}
dropped: [tool_choice]
repaired: []
