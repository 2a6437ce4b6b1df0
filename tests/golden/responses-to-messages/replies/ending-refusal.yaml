# A refusal with no content, not streamed.
request: {stream: false}
upstream_reply: {type: message, content: [], stop_reason: refusal, usage: {input_tokens: 10, output_tokens: 0}}
--- # expected
response:
  status: incomplete
  incomplete_details: {reason: content_filter}
  output:
  - type: message
    id: msg_ID00
    status: incomplete
    role: assistant
    phase: final_answer
    content: [{type: output_text, text: '', annotations: [], logprobs: []}]
  usage:
    input_tokens: 10
    input_tokens_details: {cached_tokens: 0, cache_write_tokens: 0}
    output_tokens: 0
    output_tokens_details: {reasoning_tokens: 0}
    total_tokens: 10
