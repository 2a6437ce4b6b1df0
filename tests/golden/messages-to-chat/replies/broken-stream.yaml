# A stream that breaks ends in an error, and never in `message_stop`.
upstream_reply:
  - {choices: [{delta: {content: Half}}]}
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
- content_block_start: {index: 0, content_block: {type: text, text: ''}}
- content_block_delta: {index: 0, delta: {type: text_delta, text: Half}}
- type: error
  error:
    message: The upstream's reply ended before it was complete. (trace ID)
    type: api_error
    code: server_error
    param: null
  request_id: ID
