# The summary is the only output, and is sealed.
request:
  input: [{role: user, content: Paint the shed.}, {type: compaction_trigger}]
upstream_reply:
- choices: [{index: 0, delta: {content: The shed is red.}, finish_reason: stop}]
- '[DONE]'
--- # expected
events:
- response.created: {response: {}}
- response.in_progress: {response: {}}
- response.output_item.added:
    output_index: 0
    item: {type: compaction, id: cmp_ID00, encrypted_content: rg1s.SEALED}
- response.output_item.done:
    output_index: 0
    item: {type: compaction, id: cmp_ID00, encrypted_content: rg1s.SEALED}
- response.completed: {response: {status: completed, completed_at: NOW, output: [cmp_ID00], usage: ZEROS}}
