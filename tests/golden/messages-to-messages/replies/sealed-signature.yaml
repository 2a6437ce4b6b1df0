# Only the model's name and the signature change.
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
--- # expected
events:
- message_start:
    message:
      id: msg_1
      type: message
      role: assistant
      model: public
      content: []
      usage: {input_tokens: 10, cache_read_input_tokens: 20, output_tokens: 1}
- content_block_start: {index: 0, content_block: {type: thinking, thinking: '', signature: ''}}
- content_block_delta: {index: 0, delta: {type: thinking_delta, thinking: Hm.}}
- content_block_delta: {index: 0, delta: {type: signature_delta, signature: rg1r.SEALED}}
- content_block_stop: {index: 0}
- content_block_start: {index: 1, content_block: {type: tool_use, id: a, name: look, input: {}}}
- content_block_delta: {index: 1, delta: {type: input_json_delta, partial_json: '{"model":"haiku"}'}}
- content_block_stop: {index: 1}
- message_delta: {delta: {stop_reason: tool_use}, usage: {output_tokens: 7}}
- message_stop: {}
