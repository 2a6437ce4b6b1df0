# Each setting under the route's name for it. What has no place there is named.
route: {profile: anthropic, model: claude-sonnet-4-5}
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
  stop_sequences: [END]
  model: claude-sonnet-4-5
  max_tokens: 500
  stream: true
  temperature: 0.5
  tool_choice: {type: tool, name: look, disable_parallel_tool_use: true}
  tools: [{name: look, input_schema: {type: object, properties: {}}}]
  system:
  - type: text
    text: "Reply with one JSON object and nothing else. It must follow this JSON Schema:\n{\"type\":\"object\"}"
  messages: [{role: user, content: [{type: text, text: Hi}]}]
dropped: [seed]
repaired: [format_prompted]
