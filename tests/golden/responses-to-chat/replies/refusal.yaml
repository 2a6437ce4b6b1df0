# A refusal is a part of its own kind.
upstream_reply:
- choices: [{index: 0, delta: {refusal: I cannot help.}, finish_reason: stop}]
- '[DONE]'
--- # expected
events:
- response.created: {response: {}}
- response.in_progress: {response: {}}
- response.output_item.added:
    output_index: 0
    item: {type: message, id: msg_ID00, status: in_progress, role: assistant, content: []}
- response.content_part.added: {output_index: 0, content_index: 0, part: {type: refusal, refusal: ''}}
- response.refusal.delta: {output_index: 0, content_index: 0, delta: I cannot help.}
- response.refusal.done: {output_index: 0, content_index: 0, refusal: I cannot help.}
- response.content_part.done: {output_index: 0, content_index: 0, part: {type: refusal, refusal: I cannot help.}}
- response.output_item.done:
    output_index: 0
    item:
      type: message
      id: msg_ID00
      status: completed
      role: assistant
      phase: final_answer
      content: [{type: refusal, refusal: I cannot help.}]
- response.completed: {response: {status: completed, completed_at: NOW, output: [msg_ID00], usage: ZEROS}}
