# Reasoning streams as a summary, ahead of the answer.
upstream_reply:
- choices: [{index: 0, delta: {reasoning_content: A greeting.}}]
- choices: [{index: 0, delta: {content: Hello.}, finish_reason: stop}]
- '[DONE]'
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
    response: {status: completed, completed_at: NOW, output: [rs_ID00, msg_ID01], usage: ZEROS}
