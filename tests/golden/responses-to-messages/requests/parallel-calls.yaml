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
  max_tokens: 32000
  stream: true
  tools:
  - name: weather
    input_schema: {type: object, properties: {}}
    cache_control: {type: ephemeral}
  messages:
  - role: user
    content: [{type: text, text: Oslo and Lima., cache_control: {type: ephemeral}}]
  - role: assistant
    content:
    - {type: text, text: Checking.}
    - {type: tool_use, id: c1, name: weather, input: {city: Oslo}}
    - {type: tool_use, id: c2, name: weather, input: {city: Lima}}
  - role: user
    content:
    - {type: tool_result, tool_use_id: c1, content: [{type: text, text: snow}]}
    - type: tool_result
      tool_use_id: c2
      content: [{type: text, text: fog}]
      cache_control: {type: ephemeral}
dropped: []
repaired: []
