# Text beside calls is commentary. A call with no arguments streams an empty string, which means {}.
upstream_reply:
- {type: message_start, message: {usage: {input_tokens: 10, output_tokens: 1}}}
- {type: content_block_start, index: 0, content_block: {type: text, text: ''}}
- {type: content_block_delta, index: 0, delta: {type: text_delta, text: Checking.}}
- {type: content_block_stop, index: 0}
- {type: content_block_start, index: 1, content_block: {type: tool_use, id: toolu_1, name: weather, input: {}}}
- {type: content_block_delta, index: 1, delta: {type: input_json_delta, partial_json: '{"city":'}}
- {type: content_block_delta, index: 1, delta: {type: input_json_delta, partial_json: '"Oslo"}'}}
- {type: content_block_stop, index: 1}
- {type: content_block_start, index: 2, content_block: {type: tool_use, id: toolu_2, name: time, input: {}}}
- {type: content_block_delta, index: 2, delta: {type: input_json_delta, partial_json: ''}}
- {type: content_block_stop, index: 2}
- {type: message_delta, delta: {stop_reason: tool_use}, usage: {output_tokens: 20}}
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
- response.output_text.delta: {output_index: 0, content_index: 0, delta: Checking., logprobs: []}
- response.output_text.done: {output_index: 0, content_index: 0, text: Checking., logprobs: []}
- response.content_part.done:
    output_index: 0
    content_index: 0
    part: {type: output_text, text: Checking., annotations: [], logprobs: []}
- response.output_item.done:
    output_index: 0
    item:
      type: message
      id: msg_ID00
      status: completed
      role: assistant
      phase: commentary
      content: [{type: output_text, text: Checking., annotations: [], logprobs: []}]
- response.output_item.added:
    output_index: 1
    item:
      type: function_call
      id: fc_ID01
      status: in_progress
      call_id: toolu_1
      name: weather
      arguments: ''
- response.function_call_arguments.delta: {output_index: 1, delta: '{"city":'}
- response.function_call_arguments.delta: {output_index: 1, delta: '"Oslo"}'}
- response.output_item.added:
    output_index: 2
    item:
      type: function_call
      id: fc_ID02
      status: in_progress
      call_id: toolu_2
      name: time
      arguments: ''
- response.function_call_arguments.done: {output_index: 1, name: weather, arguments: '{"city":"Oslo"}'}
- response.output_item.done:
    output_index: 1
    item:
      type: function_call
      id: fc_ID01
      status: completed
      call_id: toolu_1
      name: weather
      arguments: '{"city":"Oslo"}'
- response.function_call_arguments.delta: {output_index: 2, delta: '{}'}
- response.function_call_arguments.done: {output_index: 2, name: time, arguments: '{}'}
- response.output_item.done:
    output_index: 2
    item:
      type: function_call
      id: fc_ID02
      status: completed
      call_id: toolu_2
      name: time
      arguments: '{}'
- response.completed:
    response:
      status: completed
      completed_at: NOW
      output: [msg_ID00, fc_ID01, fc_ID02]
      usage:
        input_tokens: 10
        input_tokens_details: {cached_tokens: 0, cache_write_tokens: 0}
        output_tokens: 20
        output_tokens_details: {reasoning_tokens: 0}
        total_tokens: 30
