# A tool that the client's search found is offered from then on.
request:
  tools: [{type: tool_search, execution: client, description: Finds tools, parameters: {type: object}}]
  input:
  - {role: user, content: Go.}
  - {type: tool_search_call, call_id: c1, execution: client, arguments: {query: rain}}
  - {type: tool_search_output, call_id: c1, execution: client, tools: [{type: function, name: weather}]}
--- # expected
upstream_request:
  model: upstream-model
  stream: true
  stream_options: {include_usage: true}
  tools:
  - type: function
    function: {name: tool_search, description: Finds tools, parameters: {type: object}}
  - {type: function, function: {name: weather, parameters: {type: object, properties: {}}}}
  messages:
  - {role: user, content: Go.}
  - role: assistant
    content: null
    tool_calls: [{id: c1, type: function, function: {name: tool_search, arguments: '{"query":"rain"}'}}]
  - {role: tool, tool_call_id: c1, content: 'These tools are now available: weather'}
dropped: []
repaired: []
