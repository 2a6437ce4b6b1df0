# Text that the output limit cut is incomplete.
upstream_reply:
- {type: message_start, message: {usage: {input_tokens: 10, output_tokens: 1}}}
- {type: content_block_start, index: 0, content_block: {type: text, text: ''}}
- {type: content_block_delta, index: 0, delta: {type: text_delta, text: Once upon}}
- {type: content_block_stop, index: 0}
- {type: message_delta, delta: {stop_reason: max_tokens}, usage: {output_tokens: 20}}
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
- response.output_text.delta: {output_index: 0, content_index: 0, delta: Once upon, logprobs: []}
- response.output_text.done: {output_index: 0, content_index: 0, text: Once upon, logprobs: []}
- response.content_part.done:
    output_index: 0
    content_index: 0
    part: {type: output_text, text: Once upon, annotations: [], logprobs: []}
- response.output_item.done:
    output_index: 0
    item:
      type: message
      id: msg_ID00
      status: incomplete
      role: assistant
      phase: final_answer
      content: [{type: output_text, text: Once upon, annotations: [], logprobs: []}]
- response.incomplete:
    response:
      status: incomplete
      incomplete_details: {reason: max_output_tokens}
      output: [msg_ID00]
      usage:
        input_tokens: 10
        input_tokens_details: {cached_tokens: 0, cache_write_tokens: 0}
        output_tokens: 20
        output_tokens_details: {reasoning_tokens: 0}
        total_tokens: 30
