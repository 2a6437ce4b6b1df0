# The fragments of two calls are interleaved.
upstream_reply:
- choices: [{index: 0, delta: {tool_calls: [{index: 0, id: c1, function: {name: weather, arguments: '{"city":'}}]}}]
- choices: [{index: 0, delta: {tool_calls: [{index: 1, id: c2, function: {name: time, arguments: '{}'}}]}}]
- choices: [{index: 0, delta: {tool_calls: [{index: 0, function: {arguments: '"Oslo"}'}}]}}]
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
- response.output_item.added:
    output_index: 1
    item:
      type: function_call
      id: fc_ID01
      status: in_progress
      call_id: c2
      name: time
      arguments: ''
- response.function_call_arguments.delta: {output_index: 1, delta: '{}'}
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
- response.function_call_arguments.done: {output_index: 1, name: time, arguments: '{}'}
- response.output_item.done:
    output_index: 1
    item:
      type: function_call
      id: fc_ID01
      status: completed
      call_id: c2
      name: time
      arguments: '{}'
- response.completed:
    response: {status: completed, completed_at: NOW, output: [fc_ID00, fc_ID01], usage: ZEROS}
