# A strict function that the model must call, once.
request:
  tools:
  - type: function
    name: weather
    description: Today's weather
    strict: true
    parameters:
      type: object
      properties: {city: {type: string}}
      required: [city]
      additionalProperties: false
  tool_choice: {type: function, name: weather}
  parallel_tool_calls: false
--- # expected
upstream_request:
  model: upstream-model
  max_tokens: 32000
  stream: true
  tool_choice: {type: tool, name: weather, disable_parallel_tool_use: true}
  tools:
  - name: weather
    description: Today's weather
    input_schema:
      type: object
      properties: {city: {type: string}}
      required: [city]
      additionalProperties: false
    strict: true
  messages: [{role: user, content: [{type: text, text: Hi}]}]
dropped: []
repaired: []
