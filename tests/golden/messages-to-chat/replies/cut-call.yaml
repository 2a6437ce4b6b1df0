# A cut call gets neither its closing brace nor the end of its block.
upstream_reply:
  - {choices: [{delta: {tool_calls: [{index: 0, id: a, function: {name: run, arguments: '{"cmd":"ls"}'}}]}}]}
  - {choices: [{delta: {}, finish_reason: length}], usage: {prompt_tokens: 3, completion_tokens: 7}}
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
- content_block_start: {index: 0, content_block: {type: tool_use, id: a, name: run, input: {}}}
- content_block_delta: {index: 0, delta: {type: input_json_delta, partial_json: '{"cmd":"ls"'}}
- message_delta:
    delta: {stop_reason: max_tokens, stop_sequence: null}
    usage:
      input_tokens: 3
      cache_creation_input_tokens: 0
      cache_read_input_tokens: 0
      output_tokens: 7
      output_tokens_details: {thinking_tokens: 0}
- message_stop: {}
