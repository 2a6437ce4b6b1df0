# This model writes its reasoning into the text, and a tag may be cut anywhere.
route: {model: qwq}
request: {stream: false}
upstream_reply:
- choices: [{index: 0, delta: {content: <thi}}]
- choices: [{index: 0, delta: {content: nk>A greeting.</th}}]
- choices: [{index: 0, delta: {content: ink>Hello.}, finish_reason: stop}]
- '[DONE]'
--- # expected
response:
  status: completed
  completed_at: NOW
  output:
  - type: reasoning
    id: rs_ID00
    summary: [{type: summary_text, text: A greeting.}]
    encrypted_content: rg1r.SEALED
  - type: message
    id: msg_ID01
    status: completed
    role: assistant
    phase: final_answer
    content: [{type: output_text, text: Hello., annotations: [], logprobs: []}]
  usage: ZEROS
