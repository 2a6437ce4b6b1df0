# One block is open at a time, and cached tokens are counted once.
upstream_reply:
  - {choices: [{delta: {reasoning_content: Hm.}}]}
  - {choices: [{delta: {content: Looking.}}]}
  - {choices: [{delta: {tool_calls: [{index: 0, id: a, function: {name: look, arguments: '{"at":'}}]}}]}
  - {choices: [{delta: {tool_calls: [{index: 1, id: b, function: {name: look, arguments: '{}'}}]}}]}
  - {choices: [{delta: {tool_calls: [{index: 0, function: {arguments: '"sky"}'}}]}}]}
  - {choices: [{delta: {}, finish_reason: stop}]}
  - {choices: [], usage: {prompt_tokens: 30, completion_tokens: 7, prompt_tokens_details: {cached_tokens: 20}}}
  - "[DONE]"
--- # expected
events:
- message_start:
    message:
      id: msg_ID
      type: message
      role: assistant
      model: public
      content: []
      stop_reason: null
      stop_sequence: null
      usage:
        input_tokens: 37
        cache_creation_input_tokens: 0
        cache_read_input_tokens: 0
        output_tokens: 0
        output_tokens_details: {thinking_tokens: 0}
- content_block_start: {index: 0, content_block: {type: thinking, thinking: '', signature: ''}}
- content_block_delta: {index: 0, delta: {type: thinking_delta, thinking: Hm.}}
- content_block_delta: {index: 0, delta: {type: signature_delta, signature: rg1r.SEALED}}
- content_block_stop: {index: 0}
- content_block_start: {index: 1, content_block: {type: text, text: ''}}
- content_block_delta: {index: 1, delta: {type: text_delta, text: Looking.}}
- content_block_stop: {index: 1}
- content_block_start: {index: 2, content_block: {type: tool_use, id: a, name: look, input: {}}}
- content_block_delta: {index: 2, delta: {type: input_json_delta, partial_json: '{"at":'}}
- content_block_delta: {index: 2, delta: {type: input_json_delta, partial_json: '"sky"'}}
- content_block_delta: {index: 2, delta: {type: input_json_delta, partial_json: '}'}}
- content_block_stop: {index: 2}
- content_block_start: {index: 3, content_block: {type: tool_use, id: b, name: look, input: {}}}
- content_block_delta: {index: 3, delta: {type: input_json_delta, partial_json: '{}'}}
- content_block_stop: {index: 3}
- message_delta:
    delta: {stop_reason: tool_use, stop_sequence: null}
    usage:
      input_tokens: 10
      cache_creation_input_tokens: 0
      cache_read_input_tokens: 20
      output_tokens: 7
      output_tokens_details: {thinking_tokens: 0}
- message_stop: {}
