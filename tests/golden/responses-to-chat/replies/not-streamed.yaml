# One JSON body in, one out. The total shows that completion_tokens left out the reasoning.
request: {stream: false}
upstream_reply:
  choices: [{index: 0, message: {role: assistant, content: Hello.}, finish_reason: stop}]
  usage:
    prompt_tokens: 10
    completion_tokens: 2
    completion_tokens_details: {reasoning_tokens: 30}
    total_tokens: 42
--- # expected
response:
  status: completed
  completed_at: NOW
  output:
  - type: message
    id: msg_ID00
    status: completed
    role: assistant
    phase: final_answer
    content: [{type: output_text, text: Hello., annotations: [], logprobs: []}]
  usage:
    input_tokens: 10
    input_tokens_details: {cached_tokens: 0, cache_write_tokens: 0}
    output_tokens: 32
    output_tokens_details: {reasoning_tokens: 30}
    total_tokens: 42
