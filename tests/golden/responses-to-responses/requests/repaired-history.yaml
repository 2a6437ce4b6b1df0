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
  store: false
  stream: true
  include: [reasoning.encrypted_content]
  tools: [{type: function, name: weather}]
  input:
  - {role: user, content: Go.}
  - {type: function_call, call_id: late, name: weather, arguments: '{}'}
  - {type: function_call, call_id: unanswered, name: weather, arguments: '{}'}
  - {type: function_call_output, call_id: late, output: snow}
  - type: function_call_output
    call_id: unanswered
    output: 'aborted: this call has no result'
  - {role: user, content: Hurry.}
  - type: message
    role: user
    content:
    - {type: input_text, text: 'Result of an earlier tool call:'}
    - {type: input_text, text: fog}
dropped: []
repaired: [bad_arguments, stray_result, missing_result]
