# Both become plain functions, and so do their calls in the history.
request:
  tools:
  - {type: custom, name: patch, format: {type: grammar, syntax: regex, definition: '[+-].*'}}
  - {type: namespace, name: shop, description: A shop, tools: [{type: function, name: order}]}
  input:
  - {role: user, content: Go.}
  - {type: custom_tool_call, call_id: c1, name: patch, input: '+say "hi"'}
  - {type: custom_tool_call_output, call_id: c1, output: applied}
  - {type: function_call, call_id: c2, namespace: shop, name: order, arguments: '{}'}
  - {type: function_call_output, call_id: c2, output: ordered}
--- # expected
upstream_request:
  model: upstream-model
  stream: true
  stream_options: {include_usage: true}
  tools:
  - type: function
    function:
      name: patch
      description: "Pass the tool's raw text as the string `input`. It must follow this grammar:\n[+-].*"
      parameters:
        type: object
        properties: {input: {type: string}}
        required: [input]
        additionalProperties: false
  - type: function
    function: {name: shop__order, description: A shop, parameters: {type: object, properties: {}}}
  messages:
  - {role: user, content: Go.}
  - role: assistant
    content: null
    tool_calls:
    - {id: c1, type: function, function: {name: patch, arguments: '{"input":"+say \"hi\""}'}}
  - {role: tool, tool_call_id: c1, content: applied}
  - role: assistant
    content: null
    tool_calls: [{id: c2, type: function, function: {name: shop__order, arguments: '{}'}}]
  - {role: tool, tool_call_id: c2, content: ordered}
dropped: []
repaired: []
