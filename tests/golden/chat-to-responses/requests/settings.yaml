# Each setting under the route's name for it. What has no place there is named.
request:
  tools: [{type: function, function: {name: look}}]
  tool_choice: {type: function, function: {name: look}}
  parallel_tool_calls: false
  response_format: {type: json_schema, json_schema: {name: out, schema: {type: object}}}
  max_completion_tokens: 500
  stop: END
  temperature: 0.5
  seed: 1
--- # expected
upstream_request:
  model: upstream-model
  store: false
  stream: true
  include: [reasoning.encrypted_content]
  tools:
  - {type: function, name: look, parameters: {type: object, properties: {}}, strict: false}
  parallel_tool_calls: false
  tool_choice: {name: look, type: function}
  text: {format: {name: out, strict: false, schema: {type: object}, type: json_schema}}
  max_output_tokens: 500
  temperature: 0.5
  input: [{type: message, role: user, content: [{type: input_text, text: Hi}]}]
dropped: [seed]
repaired: []
