# Only the allowed tools can be called.
request:
  tools: [{type: function, name: weather}, {type: function, name: time}]
  tool_choice: {type: allowed_tools, mode: required, tools: [{type: function, name: time}]}
--- # expected
upstream_request:
  model: upstream-model
  stream: true
  stream_options: {include_usage: true}
  tool_choice: required
  tools: [{type: function, function: {name: time, parameters: {type: object, properties: {}}}}]
  messages: [{role: user, content: Hi}]
dropped: []
repaired: []
