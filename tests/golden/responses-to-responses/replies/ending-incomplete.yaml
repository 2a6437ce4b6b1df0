# The upstream's reason is kept.
upstream_reply:
- {type: response.created, response: {id: resp_up, model: upstream-model, status: in_progress}}
- type: response.incomplete
  response: {status: incomplete, incomplete_details: {reason: max_output_tokens}, output: []}
--- # expected
events:
- response.created: {response: {}}
- response.in_progress: {response: {}}
- response.incomplete:
    response: {status: incomplete, incomplete_details: {reason: max_output_tokens}, usage: ZEROS}
