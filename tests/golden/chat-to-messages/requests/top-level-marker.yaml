# A marker at the top level stands for one on the last block, even if that is a result.
route: {profile: anthropic, model: claude-sonnet-4-5}
request:
  cache_control: {type: ephemeral}
  messages:
    - {role: user, content: Look.}
    - {role: assistant, tool_calls: [{id: a, type: function, function: {name: look, arguments: ""}}]}
    - {role: tool, tool_call_id: a, content: Blue.}
--- # expected
upstream_request:
  model: claude-sonnet-4-5
  max_tokens: 4096
  stream: true
  messages:
  - {role: user, content: [{type: text, text: Look.}]}
  - {role: assistant, content: [{type: tool_use, id: a, name: look, input: {}}]}
  - role: user
    content:
    - type: tool_result
      tool_use_id: a
      content: [{type: text, text: Blue.}]
      cache_control: {type: ephemeral}
dropped: []
repaired: []
