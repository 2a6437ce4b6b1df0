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
  max_tokens: 32000
  stream: true
  tools:
  - name: patch
    description: "Pass the tool's raw text as the string `input`. It must follow this grammar:\n[+-].*"
    input_schema:
      type: object
      properties: {input: {type: string}}
      required: [input]
      additionalProperties: false
  - name: shop__order
    description: A shop
    input_schema: {type: object, properties: {}}
    cache_control: {type: ephemeral}
  messages:
  - {role: user, content: [{type: text, text: Go.}]}
  - role: assistant
    content: [{type: tool_use, id: c1, name: patch, input: {input: +say "hi"}}]
  - role: user
    content:
    - type: tool_result
      tool_use_id: c1
      content: [{type: text, text: applied}]
      cache_control: {type: ephemeral}
  - {role: assistant, content: [{type: tool_use, id: c2, name: shop__order, input: {}}]}
  - role: user
    content:
    - type: tool_result
      tool_use_id: c2
      content: [{type: text, text: ordered}]
      cache_control: {type: ephemeral}
dropped: []
repaired: []
