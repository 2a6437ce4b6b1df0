# Calls count from zero, and the prompt's tokens include the cached ones.
request: {stream_options: {include_usage: true}}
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
- delta: {role: assistant, content: ''}
- delta: {reasoning_content: Hm.}
- delta:
    tool_calls: [{index: 0, id: a, type: function, function: {name: look, arguments: '{"model":"haiku"'}}]
- delta: {reasoning_details: [{type: reasoning.encrypted, data: rg1r.SEALED, index: 0}]}
- delta: {tool_calls: [{index: 0, function: {arguments: '}'}}]}
- delta: {}
  finish_reason: tool_calls
- usage:
    prompt_tokens: 30
    completion_tokens: 7
    total_tokens: 37
    prompt_tokens_details: {cached_tokens: 20, cache_write_tokens: 0}
    completion_tokens_details: {reasoning_tokens: 0}
- '[DONE]'
