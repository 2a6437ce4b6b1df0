# The upstream sends the whole call again after its fragments. The client gets it once.
upstream_reply:
- choices: [{index: 0, delta: {tool_calls: [{index: 0, id: c1, function: {name: weather, arguments: '{"city":'}}]}}]
- choices: [{index: 0, delta: {tool_calls: [{index: 0, function: {arguments: '"Oslo"}'}}]}}]
- choices: [{index: 0, delta: {tool_calls: [{index: 0, id: c1, function: {name: weather, arguments: '{"city":"Oslo"}'}}]}}]
- choices: [{index: 0, delta: {}, finish_reason: tool_calls}]
- '[DONE]'
--- # expected
events:
- response.created: {response: {}}
- response.in_progress: {response: {}}
- response.output_item.added:
    output_index: 0
    item:
      type: function_call
      id: fc_ID00
      status: in_progress
      call_id: c1
      name: weather
      arguments: ''
- response.function_call_arguments.delta: {output_index: 0, delta: '{"city":'}
- response.function_call_arguments.delta: {output_index: 0, delta: '"Oslo"}'}
- response.function_call_arguments.done: {output_index: 0, name: weather, arguments: '{"city":"Oslo"}'}
- response.output_item.done:
    output_index: 0
    item:
      type: function_call
      id: fc_ID00
      status: completed
      call_id: c1
      name: weather
      arguments: '{"city":"Oslo"}'
- response.completed: {response: {status: completed, completed_at: NOW, output: [fc_ID00], usage: ZEROS}}
