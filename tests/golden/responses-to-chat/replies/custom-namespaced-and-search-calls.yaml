# Each call returns in the form of the tool that the client declared.
request:
  tools:
  - {type: custom, name: patch}
  - {type: namespace, name: shop, description: A shop, tools: [{type: function, name: order}]}
  - {type: tool_search, execution: client, parameters: {type: object}}
upstream_reply:
- choices: [{index: 0, delta: {tool_calls: [{index: 0, id: c1, function: {name: patch, arguments: '{"input":"+a\nb"}'}}]}}]
- choices: [{index: 0, delta: {tool_calls: [{index: 1, id: c2, function: {name: shop__order, arguments: '{}'}}]}}]
- choices: [{index: 0, delta: {tool_calls: [{index: 2, id: c3, function: {name: tool_search, arguments: '{"query":"rain"}'}}]}}]
- choices: [{index: 0, delta: {}, finish_reason: tool_calls}]
- '[DONE]'
--- # expected
events:
- response.created:
    response:
      tools:
      - {type: custom, name: patch}
      - type: namespace
        name: shop
        description: A shop
        tools: [{type: function, name: order}]
      - {type: tool_search, execution: client, parameters: {type: object}}
- response.in_progress: {response: {}}
- response.output_item.added:
    output_index: 0
    item:
      type: custom_tool_call
      id: ctc_ID00
      status: in_progress
      call_id: c1
      name: patch
      input: ''
- response.custom_tool_call_input.delta: {output_index: 0, delta: "+a\nb"}
- response.output_item.added:
    output_index: 1
    item:
      type: function_call
      id: fc_ID01
      status: in_progress
      call_id: c2
      name: order
      namespace: shop
      arguments: ''
- response.output_item.added:
    output_index: 2
    item:
      type: tool_search_call
      id: tsc_ID02
      status: in_progress
      call_id: c3
      execution: client
      arguments: {}
- response.function_call_arguments.delta: {output_index: 1, delta: '{}'}
- response.custom_tool_call_input.done: {output_index: 0, input: "+a\nb"}
- response.output_item.done:
    output_index: 0
    item:
      type: custom_tool_call
      id: ctc_ID00
      status: completed
      call_id: c1
      name: patch
      input: "+a\nb"
- response.function_call_arguments.done: {output_index: 1, name: order, arguments: '{}'}
- response.output_item.done:
    output_index: 1
    item:
      type: function_call
      id: fc_ID01
      status: completed
      call_id: c2
      name: order
      namespace: shop
      arguments: '{}'
- response.output_item.done:
    output_index: 2
    item:
      type: tool_search_call
      id: tsc_ID02
      status: completed
      call_id: c3
      execution: client
      arguments: {query: rain}
- response.completed:
    response:
      status: completed
      completed_at: NOW
      output: [ctc_ID00, fc_ID01, tsc_ID02]
      usage: ZEROS
