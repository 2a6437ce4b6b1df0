# The stream stops with neither a finish reason nor [DONE].
upstream_reply:
- choices: [{index: 0, delta: {content: Once upon}}]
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
- error:
    code: server_error
    message: failed
    param: null
    error: {type: server_error, code: server_error, message: failed, param: null}
- response.failed:
    response:
      status: failed
      error: {type: server_error, code: server_error, message: failed, param: null}
      output:
      - type: message
        id: msg_ID00
        status: incomplete
        role: assistant
        phase: final_answer
        content: [{type: output_text, text: Once upon, annotations: [], logprobs: []}]
      usage: ZEROS
upstream_error: {error: {message: The upstream's reply ended before it was complete.}}
