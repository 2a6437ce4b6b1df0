# A call whose final arguments contradict its deltas fails the response.
upstream_reply:
- {type: response.created, response: {id: resp_up, model: upstream-model, status: in_progress}}
- type: response.output_item.added
  output_index: 0
  item: {type: function_call, id: fc_up, call_id: c1, name: weather, arguments: ''}
- {type: response.function_call_arguments.delta, output_index: 0, item_id: fc_up, delta: '{"city":"Oslo"}'}
- type: response.output_item.done
  output_index: 0
  item: &call {type: function_call, id: fc_up, call_id: c1, name: weather, arguments: '{"city":"Lima"}'}
- {type: response.completed, response: {status: completed, output: [*call]}}
--- # expected
events:
- response.created: {response: {}}
- response.in_progress: {response: {}}
- response.output_item.added:
    output_index: 0
    item:
      type: function_call
      id: fc_up
      call_id: c1
      name: weather
      status: in_progress
      arguments: ''
- response.function_call_arguments.delta: {output_index: 0, delta: '{"city":"Oslo"}'}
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
      - type: function_call
        id: fc_up
        call_id: c1
        name: weather
        status: incomplete
        arguments: '{"city":"Oslo"}'
      usage: ZEROS
upstream_error: {error: {message: The upstream gave one tool call two sets of arguments.}}
