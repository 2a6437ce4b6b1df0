# The upstream's encrypted reasoning is sealed again, so that it returns only to that upstream.
upstream_reply:
- {type: response.created, response: {id: resp_up, model: upstream-model, status: in_progress}}
- {type: response.output_item.added, output_index: 0, item: {type: reasoning, id: rs_up, summary: []}}
- type: response.output_item.done
  output_index: 0
  item: &item {type: reasoning, id: rs_up, summary: [], encrypted_content: theirs}
- {type: response.completed, response: {status: completed, output: [*item]}}
--- # expected
events:
- response.created: {response: {}}
- response.in_progress: {response: {}}
- response.output_item.added: {output_index: 0, item: {type: reasoning, id: rs_up, summary: []}}
- response.output_item.done:
    output_index: 0
    item: {type: reasoning, id: rs_up, summary: [], encrypted_content: rg1r.SEALED}
- response.completed: {response: {status: completed, completed_at: NOW, output: [rs_up], usage: ZEROS}}
