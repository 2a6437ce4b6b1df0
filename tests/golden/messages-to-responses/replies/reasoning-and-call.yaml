# Reasoning without text still gets a block, for its signature.
upstream_reply:
  - {type: response.output_item.added, output_index: 0, item: {type: reasoning, id: rs_1, summary: []}}
  - {type: response.output_item.done, output_index: 0, item: {type: reasoning, id: rs_1, summary: [], encrypted_content: theirs}}
  - {type: response.output_item.added, output_index: 1, item: {type: function_call, id: fc_1, call_id: a, name: look}}
  - {type: response.function_call_arguments.delta, output_index: 1, item_id: fc_1, delta: '{"at":"sky"}'}
  - {type: response.output_item.done, output_index: 1, item: {type: function_call, id: fc_1, call_id: a, name: look, arguments: '{"at":"sky"}'}}
  - type: response.completed
    response: {usage: {input_tokens: 30, output_tokens: 7, input_tokens_details: {cached_tokens: 20}}}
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
- content_block_delta: {index: 0, delta: {type: signature_delta, signature: rg1r.SEALED}}
- content_block_stop: {index: 0}
- content_block_start: {index: 1, content_block: {type: tool_use, id: a, name: look, input: {}}}
- content_block_delta: {index: 1, delta: {type: input_json_delta, partial_json: '{"at":"sky"'}}
- content_block_delta: {index: 1, delta: {type: input_json_delta, partial_json: '}'}}
- content_block_stop: {index: 1}
- message_delta:
    delta: {stop_reason: tool_use, stop_sequence: null}
    usage:
      input_tokens: 10
      cache_creation_input_tokens: 0
      cache_read_input_tokens: 20
      output_tokens: 7
      output_tokens_details: {thinking_tokens: 0}
- message_stop: {}
