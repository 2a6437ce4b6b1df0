# A JSON Schema for the answer. Claude cannot enforce a numeric bound.
request:
  text:
    format:
      type: json_schema
      name: person
      strict: true
      schema:
        type: object
        properties: {age: {type: integer, minimum: 0}}
        required: [age]
        additionalProperties: false
--- # expected
upstream_request:
  model: upstream-model
  stream: true
  stream_options: {include_usage: true}
  max_tokens: 4096
  response_format:
    type: json_schema
    json_schema:
      name: person
      strict: true
      schema:
        type: object
        properties: {age: {type: integer, minimum: 0}}
        required: [age]
        additionalProperties: false
  messages: [{role: user, content: Hi}]
dropped: []
repaired: []
