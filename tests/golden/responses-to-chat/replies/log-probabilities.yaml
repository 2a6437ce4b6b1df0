# Only the tokens of output text are given, each with the alternatives that were asked for.
request: {include: [message.output_text.logprobs], top_logprobs: 1}
upstream_reply:
- choices: [{index: 0, delta: {content: Hi}, logprobs: {content: [{token: Hi, logprob: -0.5, bytes: null, top_logprobs: [{token: A, logprob: null, bytes: [65]}, {token: B, logprob: -3, bytes: [66]}]}]}}]
- choices: [{index: 0, delta: {content: ''}, logprobs: {content: [{token: <|im_end|>, logprob: -0.1}]}, finish_reason: stop}]
- '[DONE]'
--- # expected
events:
- response.created: {response: {top_logprobs: 1}}
- response.in_progress: {response: {}}
- response.output_item.added:
    output_index: 0
    item: {type: message, id: msg_ID00, status: in_progress, role: assistant, content: []}
- response.content_part.added:
    output_index: 0
    content_index: 0
    part: {type: output_text, text: '', annotations: [], logprobs: []}
- response.output_text.delta:
    output_index: 0
    content_index: 0
    delta: Hi
    logprobs:
    - token: Hi
      logprob: -0.5
      bytes: []
      top_logprobs: [{token: A, logprob: -9999.0, bytes: [65]}]
- response.output_text.done:
    output_index: 0
    content_index: 0
    text: Hi
    logprobs:
    - token: Hi
      logprob: -0.5
      bytes: []
      top_logprobs: [{token: A, logprob: -9999.0, bytes: [65]}]
- response.content_part.done:
    output_index: 0
    content_index: 0
    part:
      type: output_text
      text: Hi
      annotations: []
      logprobs:
      - token: Hi
        logprob: -0.5
        bytes: []
        top_logprobs: [{token: A, logprob: -9999.0, bytes: [65]}]
- response.output_item.done:
    output_index: 0
    item:
      type: message
      id: msg_ID00
      status: completed
      role: assistant
      phase: final_answer
      content:
      - type: output_text
        text: Hi
        annotations: []
        logprobs:
        - token: Hi
          logprob: -0.5
          bytes: []
          top_logprobs: [{token: A, logprob: -9999.0, bytes: [65]}]
- response.completed: {response: {status: completed, completed_at: NOW, output: [msg_ID00], usage: ZEROS}}
