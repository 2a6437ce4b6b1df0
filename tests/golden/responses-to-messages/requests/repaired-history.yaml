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
  max_tokens: 32000
  stream: true
  tools:
  - name: weather
    input_schema: {type: object, properties: {}}
    cache_control: {type: ephemeral}
  messages:
  - {role: user, content: [{type: text, text: Go., cache_control: {type: ephemeral}}]}
  - role: assistant
    content:
    - {type: tool_use, id: late, name: weather, input: {}}
    - {type: tool_use, id: unanswered, name: weather, input: {}}
  - role: user
    content:
    - {type: tool_result, tool_use_id: late, content: [{type: text, text: snow}]}
    - type: tool_result
      tool_use_id: unanswered
      content: [{type: text, text: 'aborted: this call has no result'}]
    - {type: text, text: Hurry.}
    - {type: text, text: 'Result of an earlier tool call:'}
    - {type: text, text: fog, cache_control: {type: ephemeral}}
dropped: []
repaired: [bad_arguments, stray_result, missing_result]
