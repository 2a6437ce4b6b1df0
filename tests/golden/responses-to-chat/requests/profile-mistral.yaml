# Mistral wants nine-character call ids, and no user message straight after a result.
route: {profile: mistral}
request:
  tools: [{type: function, name: weather}]
  input:
  - {role: user, content: Hi}
  - {type: function_call, call_id: call_from_elsewhere, name: weather, arguments: '{}'}
  - {type: function_call_output, call_id: call_from_elsewhere, output: snow}
  - {role: user, content: Thanks.}
--- # expected
upstream_request:
  model: upstream-model
  stream: true
  tools:
  - {type: function, function: {name: weather, parameters: {type: object, properties: {}}}}
  messages:
  - {role: user, content: Hi}
  - role: assistant
    content: null
    tool_calls: [{id: 0b0195028, type: function, function: {name: weather, arguments: '{}'}}]
  - {role: tool, tool_call_id: 0b0195028, content: snow}
  - {role: assistant, content: Noted.}
  - {role: user, content: Thanks.}
dropped: []
repaired: [call_id]
