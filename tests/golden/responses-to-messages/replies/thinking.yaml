# Thinking streams as a summary; its signature is sealed into the item.
upstream_reply:
- {type: message_start, message: {usage: {input_tokens: 10, output_tokens: 1}}}
- {type: content_block_start, index: 0, content_block: {type: thinking, thinking: '', signature: ''}}
- {type: content_block_delta, index: 0, delta: {type: thinking_delta, thinking: A greeting.}}
- {type: content_block_delta, index: 0, delta: {type: signature_delta, signature: c2lnbmVk}}
- {type: content_block_stop, index: 0}
- {type: content_block_start, index: 1, content_block: {type: text, text: ''}}
- {type: content_block_delta, index: 1, delta: {type: text_delta, text: Hello.}}
- {type: content_block_stop, index: 1}
- {type: message_delta, delta: {stop_reason: end_turn}, usage: {output_tokens: 20}}
- {type: message_stop}
--- # expected
events:
- response.created: {response: {}}
- response.in_progress: {response: {}}
- response.output_item.added: {output_index: 0, item: {type: reasoning, id: rs_ID00, summary: []}}
- response.reasoning_summary_part.added: {output_index: 0, summary_index: 0, part: {type: summary_text, text: ''}}
- response.reasoning_summary_text.delta: {output_index: 0, summary_index: 0, delta: A greeting.}
- response.reasoning_summary_text.done: {output_index: 0, summary_index: 0, text: A greeting.}
- response.reasoning_summary_part.done: {output_index: 0, summary_index: 0, part: {type: summary_text, text: A greeting.}}
- response.output_item.done:
    output_index: 0
    item:
      type: reasoning
      id: rs_ID00
      summary: [{type: summary_text, text: A greeting.}]
      encrypted_content: rg1r.SEALED
- response.output_item.added:
    output_index: 1
    item: {type: message, id: msg_ID01, status: in_progress, role: assistant, content: []}
- response.content_part.added:
    output_index: 1
    content_index: 0
    part: {type: output_text, text: '', annotations: [], logprobs: []}
- response.output_text.delta: {output_index: 1, content_index: 0, delta: Hello., logprobs: []}
- response.output_text.done: {output_index: 1, content_index: 0, text: Hello., logprobs: []}
- response.content_part.done:
    output_index: 1
    content_index: 0
    part: {type: output_text, text: Hello., annotations: [], logprobs: []}
- response.output_item.done:
    output_index: 1
    item:
      type: message
      id: msg_ID01
      status: completed
      role: assistant
      phase: final_answer
      content: [{type: output_text, text: Hello., annotations: [], logprobs: []}]
- response.completed:
    response:
      status: completed
      completed_at: NOW
      output: [rs_ID00, msg_ID01]
      usage:
        input_tokens: 10
        input_tokens_details: {cached_tokens: 0, cache_write_tokens: 0}
        output_tokens: 20
        output_tokens_details: {reasoning_tokens: 0}
        total_tokens: 30
