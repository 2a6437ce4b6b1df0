# The provider gets its own signature back, and fields that the gateway does not know.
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
  context_management: {edits: []}
  messages:
    - {role: user, content: Hi}
    - $earlier_output
    - {role: user, content: [{type: tool_result, tool_use_id: a, content: Blue.}]}
--- # expected
upstream_request:
  model: claude-sonnet-4-5
  messages:
  - {role: user, content: Hi}
  - role: assistant
    content:
    - {signature: theirs, thinking: Hm., type: thinking}
    - {id: a, input: {model: haiku}, name: look, type: tool_use}
  - {role: user, content: [{type: tool_result, tool_use_id: a, content: Blue.}]}
  stream: true
  max_tokens: 4096
  context_management: {edits: []}
dropped: []
repaired: []
