# What the protocol cannot carry is left out and named.
request:
  stream: false
  top_k: 5
  top_logprobs: 2
  max_tool_calls: 3
  frequency_penalty: 0.5
  text: {verbosity: low}
  tools: [{type: web_search}, {type: function, name: weather}]
--- # expected
upstream_request:
  model: upstream-model
  frequency_penalty: 0.5
  verbosity: low
  logprobs: true
  top_logprobs: 2
  tools:
  - {type: function, function: {name: weather, parameters: {type: object, properties: {}}}}
  messages: [{role: user, content: Hi}]
dropped: [tools.web_search, top_k, max_tool_calls]
repaired: []
