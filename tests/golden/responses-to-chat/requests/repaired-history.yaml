# A late result, a call with no result, arguments that do not parse, and a result with no call.
request:
  tools: [{type: function, name: weather}]
  input:
  - {role: user, content: Go.}
  - {type: function_call, call_id: late, name: weather, arguments: '{}'}
  - {type: function_call, call_id: unanswered, name: weather, arguments: '{"city":'}
  - {role: user, content: Hurry.}
  - {type: function_call_output, call_id: late, output: snow}
  - {type: function_call_output, call_id: stray, output: fog}
--- # expected
upstream_request:
  model: upstream-model
  stream: true
  stream_options: {include_usage: true}
  tools:
  - {type: function, function: {name: weather, parameters: {type: object, properties: {}}}}
  messages:
  - {role: user, content: Go.}
  - role: assistant
    content: null
    tool_calls:
    - {id: late, type: function, function: {name: weather, arguments: '{}'}}
    - {id: unanswered, type: function, function: {name: weather, arguments: '{}'}}
  - {role: tool, tool_call_id: late, content: snow}
  - {role: tool, tool_call_id: unanswered, content: 'aborted: this call has no result'}
  - {role: user, content: Hurry.}
  - {role: user, content: "Result of an earlier tool call:\nfog"}
dropped: []
repaired: [bad_arguments, stray_result, missing_result]
