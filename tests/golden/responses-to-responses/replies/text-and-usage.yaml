# The response takes the gateway's id and model name. The part that was never announced is filled in.
upstream_reply:
- {type: response.created, response: {id: resp_up, model: upstream-model, status: in_progress}}
- type: response.output_item.added
  output_index: 0
  item: {type: message, id: msg_up, role: assistant, content: []}
- {type: response.output_text.delta, output_index: 0, item_id: msg_up, content_index: 0, delta: Hello.}
- type: response.output_item.done
  output_index: 0
  item: &message {type: message, id: msg_up, role: assistant, content: [{type: output_text, text: Hello.}]}
- type: response.completed
  response:
    status: completed
    output: [*message]
    usage: {input_tokens: 100, input_tokens_details: {cached_tokens: 60}, output_tokens: 20}
--- # expected
events:
- response.created: {response: {}}
- response.in_progress: {response: {}}
- response.output_item.added:
    output_index: 0
    item: {type: message, id: msg_up, status: in_progress, role: assistant, content: []}
- response.content_part.added:
    output_index: 0
    content_index: 0
    part: {type: output_text, text: '', annotations: [], logprobs: []}
- response.output_text.delta: {output_index: 0, content_index: 0, delta: Hello., logprobs: []}
- response.output_text.done: {output_index: 0, content_index: 0, text: Hello., logprobs: []}
- response.content_part.done:
    output_index: 0
    content_index: 0
    part: {type: output_text, text: Hello., annotations: [], logprobs: []}
- response.output_item.done:
    output_index: 0
    item:
      type: message
      id: msg_up
      status: completed
      role: assistant
      content: [{type: output_text, text: Hello., annotations: [], logprobs: []}]
- response.completed:
    response:
      status: completed
      completed_at: NOW
      output: [msg_up]
      usage:
        input_tokens: 100
        input_tokens_details: {cached_tokens: 60, cache_write_tokens: 0}
        output_tokens: 20
        output_tokens_details: {reasoning_tokens: 0}
        total_tokens: 120
