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
  max_tokens: 4096
  stream: true
  output_config:
    format:
      type: json_schema
      schema:
        type: object
        properties: {age: {type: integer, description: '{"minimum":0}'}}
        required: [age]
        additionalProperties: false
  messages: [{role: user, content: [{type: text, text: Hi}]}]
dropped: []
repaired: []
