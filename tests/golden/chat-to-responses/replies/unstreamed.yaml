# One completion, with the sealed reasoning as one whole entry.
request: {stream: false}
upstream_reply:
  status: completed
  usage: {input_tokens: 30, output_tokens: 7, input_tokens_details: {cached_tokens: 20}}
  output:
    - {type: reasoning, id: rs_1, summary: [], encrypted_content: theirs}
    - {type: message, id: msg_1, role: assistant, content: [{type: output_text, text: Looking.}]}
    - {type: function_call, id: fc_1, call_id: a, name: look, arguments: '{"at":"sky"}'}
--- # expected
response:
  id: chatcmpl-ID
  created: 1
  model: public
  object: chat.completion
  choices:
  - index: 0
    message:
      role: assistant
      content: Looking.
      refusal: null
      reasoning_details: [{type: reasoning.encrypted, data: rg1r.SEALED, index: 0}]
      tool_calls: [{id: a, type: function, function: {name: look, arguments: '{"at":"sky"}'}}]
    logprobs: null
    finish_reason: tool_calls
  usage:
    prompt_tokens: 30
    completion_tokens: 7
    total_tokens: 37
    prompt_tokens_details: {cached_tokens: 20, cache_write_tokens: 0}
    completion_tokens_details: {reasoning_tokens: 0}
