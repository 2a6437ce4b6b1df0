# Text in two pieces, then usage in a chunk of its own.
upstream_reply:
- choices: [{index: 0, delta: {role: assistant, content: ''}}]
- choices: [{index: 0, delta: {content: 'Hello, '}}]
- choices: [{index: 0, delta: {content: 世界}}]
- choices: [{index: 0, delta: {}, finish_reason: stop}]
- choices: []
  usage:
    prompt_tokens: 100
    prompt_tokens_details: {cached_tokens: 60}
    completion_tokens: 20
    completion_tokens_details: {reasoning_tokens: 5}
    total_tokens: 120
- '[DONE]'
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
        input_tokens_details: {cached_tokens: 60, cache_write_tokens: 0}
        output_tokens: 20
        output_tokens_details: {reasoning_tokens: 5}
        total_tokens: 120
