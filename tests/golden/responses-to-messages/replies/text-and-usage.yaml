# The input count includes both cache counts. Output counts are cumulative, so the last one stands.
upstream_reply:
- type: message_start
  message:
    usage: {input_tokens: 10, cache_read_input_tokens: 60, cache_creation_input_tokens: 30, output_tokens: 1}
- {type: content_block_start, index: 0, content_block: {type: text, text: ''}}
- {type: ping}
- {type: content_block_delta, index: 0, delta: {type: text_delta, text: 'Hello, '}}
- {type: content_block_delta, index: 0, delta: {type: text_delta, text: 世界}}
- {type: content_block_stop, index: 0}
- {type: message_delta, delta: {stop_reason: end_turn}, usage: {output_tokens: 20}}
- {type: message_stop}
--- # expected
events:
- response.created: {response: {}}
- response.in_progress: {response: {}}
- response.output_item.added:
    output_index: 0
    item: {type: message, id: msg_ID00, status: in_progress, role: assistant, content: []}
- response.content_part.added:
    output_index: 0
    content_index: 0
    part: {type: output_text, text: '', annotations: [], logprobs: []}
- response.output_text.delta: {output_index: 0, content_index: 0, delta: 'Hello, ', logprobs: []}
- response.output_text.delta: {output_index: 0, content_index: 0, delta: 世界, logprobs: []}
- response.output_text.done: {output_index: 0, content_index: 0, text: 'Hello, 世界', logprobs: []}
- response.content_part.done:
    output_index: 0
    content_index: 0
    part: {type: output_text, text: 'Hello, 世界', annotations: [], logprobs: []}
- response.output_item.done:
    output_index: 0
    item:
      type: message
      id: msg_ID00
      status: completed
      role: assistant
      phase: final_answer
      content: [{type: output_text, text: 'Hello, 世界', annotations: [], logprobs: []}]
- response.completed:
    response:
      status: completed
      completed_at: NOW
      output: [msg_ID00]
      usage:
        input_tokens: 100
        input_tokens_details: {cached_tokens: 60, cache_write_tokens: 30}
        output_tokens: 20
        output_tokens_details: {reasoning_tokens: 0}
        total_tokens: 120
