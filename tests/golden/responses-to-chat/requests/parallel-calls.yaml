# Calls made together stay in one assistant message, with their results straight after it.
request:
  tools: [{type: function, name: weather}]
  input:
  - {role: user, content: Oslo and Lima.}
  - {role: assistant, content: Checking.}
  - {type: function_call, call_id: c1, name: weather, arguments: '{"city":"Oslo"}'}
  - {type: function_call, call_id: c2, name: weather, arguments: '{"city":"Lima"}'}
  - {type: function_call_output, call_id: c1, output: snow}
  - {type: function_call_output, call_id: c2, output: fog}
--- # expected
upstream_request:
  model: upstream-model
  stream: true
  stream_options: {include_usage: true}
  tools:
  - {type: function, function: {name: weather, parameters: {type: object, properties: {}}}}
  messages:
  - {role: user, content: Oslo and Lima.}
  - role: assistant
    content: Checking.
    tool_calls:
    - {id: c1, type: function, function: {name: weather, arguments: '{"city":"Oslo"}'}}
    - {id: c2, type: function, function: {name: weather, arguments: '{"city":"Lima"}'}}
  - {role: tool, tool_call_id: c1, content: snow}
  - {role: tool, tool_call_id: c2, content: fog}
dropped: []
repaired: []
