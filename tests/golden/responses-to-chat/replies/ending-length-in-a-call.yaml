# A call that the output limit cut is never done, so no client runs it.
upstream_reply:
- choices: [{index: 0, delta: {tool_calls: [{index: 0, id: c1, function: {name: weather, arguments: '{"ci'}}]}, finish_reason: length}]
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
- response.function_call_arguments.delta: {output_index: 0, delta: '{"ci'}
- response.incomplete:
    response:
      status: incomplete
      incomplete_details: {reason: max_output_tokens}
      output:
      - type: function_call
        id: fc_ID00
        status: incomplete
        call_id: c1
        name: weather
        arguments: '{"ci'
      usage: ZEROS
