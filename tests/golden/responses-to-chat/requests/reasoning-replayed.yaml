# Reasoning returns in the field that it came in.
earlier_turn:
  upstream_reply:
  - choices: [{index: 0, delta: {reasoning_content: Ask the tool.}}]
  - choices: [{index: 0, delta: {tool_calls: [{index: 0, id: c1, function: {name: weather, arguments: '{}'}}]}, finish_reason: tool_calls}]
request:
  tools: [{type: function, name: weather}]
  input: [{role: user, content: Hi}, $earlier_output, {type: function_call_output, call_id: c1, output: snow}]
--- # expected
upstream_request:
  model: upstream-model
  stream: true
  stream_options: {include_usage: true}
  tools:
  - {type: function, function: {name: weather, parameters: {type: object, properties: {}}}}
  messages:
  - {role: user, content: Hi}
  - role: assistant
    content: null
    reasoning_content: Ask the tool.
    tool_calls: [{id: c1, type: function, function: {name: weather, arguments: '{}'}}]
  - {role: tool, tool_call_id: c1, content: snow}
dropped: []
repaired: []
