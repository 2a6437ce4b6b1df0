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
  stream: true
  stream_options: {include_usage: true}
  tool_choice: {type: function, function: {name: weather}}
  parallel_tool_calls: false
  tools:
  - type: function
    function:
      name: weather
      description: Today's weather
      parameters:
        type: object
        properties: {city: {type: string}}
        required: [city]
        additionalProperties: false
      strict: true
  messages: [{role: user, content: Hi}]
dropped: []
repaired: []
