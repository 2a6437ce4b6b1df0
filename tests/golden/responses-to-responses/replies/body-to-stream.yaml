# The upstream answers a streamed request with one JSON body. The client still gets events.
upstream_reply:
  status: completed
  output:
  - {type: function_call, id: fc_up, call_id: c1, name: weather, arguments: '{"city":"Oslo"}'}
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
- response.function_call_arguments.done: {output_index: 0, name: weather, arguments: '{"city":"Oslo"}'}
- response.output_item.done:
    output_index: 0
    item:
      type: function_call
      id: fc_up
      call_id: c1
      name: weather
      status: completed
      arguments: '{"city":"Oslo"}'
- response.completed: {response: {status: completed, completed_at: NOW, output: [fc_up], usage: ZEROS}}
