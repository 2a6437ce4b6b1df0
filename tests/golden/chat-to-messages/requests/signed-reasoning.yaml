# The thinking block goes back whole, from the entry in `reasoning_details`.
route: {profile: anthropic, model: claude-sonnet-4-5}
earlier_turn:
  upstream_reply:
    - {type: message_start, message: {id: msg_1, type: message, role: assistant, model: theirs, content: [], usage: {input_tokens: 10, cache_read_input_tokens: 20, output_tokens: 1}}}
    - {type: content_block_start, index: 0, content_block: {type: thinking, thinking: "", signature: ""}}
    - {type: content_block_delta, index: 0, delta: {type: thinking_delta, thinking: Hm.}}
    - {type: content_block_delta, index: 0, delta: {type: signature_delta, signature: theirs}}
    - {type: content_block_stop, index: 0}
    - {type: content_block_start, index: 1, content_block: {type: tool_use, id: a, name: look, input: {}}}
    - {type: content_block_delta, index: 1, delta: {type: input_json_delta, partial_json: '{"model":"haiku"}'}}
    - {type: content_block_stop, index: 1}
    - {type: message_delta, delta: {stop_reason: tool_use}, usage: {output_tokens: 7}}
    - {type: message_stop}
request:
  reasoning_effort: low
  messages: [{role: user, content: Hi}, $earlier_output, {role: tool, tool_call_id: a, content: Blue.}]
--- # expected
upstream_request:
  model: claude-sonnet-4-5
  max_tokens: 64000
  stream: true
  thinking: {type: enabled, budget_tokens: 2048}
  messages:
  - {role: user, content: [{type: text, text: Hi, cache_control: {type: ephemeral}}]}
  - role: assistant
    content:
    - {type: thinking, thinking: Hm., signature: theirs}
    - {type: tool_use, id: a, name: look, input: {model: haiku}}
  - role: user
    content:
    - type: tool_result
      tool_use_id: a
      content: [{type: text, text: Blue.}]
      cache_control: {type: ephemeral}
dropped: []
repaired: []
