# DeepSeek switches thinking on, wants reasoning_content on every turn, and has only JSON mode.
route: {profile: deepseek, model: deepseek-v4}
request:
  reasoning: {effort: medium}
  text: {format: {type: json_schema, name: answer, schema: {type: object}}}
  input: [{role: user, content: Hi}, {role: assistant, content: Hello.}, {role: user, content: Again.}]
--- # expected
upstream_request:
  model: deepseek-v4
  stream: true
  stream_options: {include_usage: true}
  response_format: {type: json_object}
  thinking: {type: enabled}
  reasoning_effort: high
  messages:
  - role: system
    content: "Reply with one JSON object and nothing else. It must follow this JSON Schema:\n{\"type\":\"object\"}"
  - {role: user, content: Hi}
  - {role: assistant, content: Hello., reasoning_content: ''}
  - {role: user, content: Again.}
dropped: []
repaired: [effort_clamped, format_prompted]
