# A filtered answer is incomplete.
request: {stream: false}
upstream_reply:
  choices: [{index: 0, message: {role: assistant, content: Once upon}, finish_reason: content_filter}]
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
    content: [{type: output_text, text: Once upon, annotations: [], logprobs: []}]
  usage: ZEROS
