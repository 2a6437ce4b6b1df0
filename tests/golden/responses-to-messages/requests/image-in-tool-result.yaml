# Messages takes an image inside a result. Chat takes only text there, so the image follows it.
request:
  tools: [{type: function, name: screenshot}]
  input:
  - {role: user, content: Look.}
  - {type: function_call, call_id: c1, name: screenshot, arguments: '{}'}
  - type: function_call_output
    call_id: c1
    output: [{type: input_image, image_url: 'data:image/png;base64,iVBORw0KGgoAAAAN'}]
--- # expected
upstream_request:
  model: upstream-model
  max_tokens: 32000
  stream: true
  tools:
  - name: screenshot
    input_schema: {type: object, properties: {}}
    cache_control: {type: ephemeral}
  messages:
  - {role: user, content: [{type: text, text: Look., cache_control: {type: ephemeral}}]}
  - {role: assistant, content: [{type: tool_use, id: c1, name: screenshot, input: {}}]}
  - role: user
    content:
    - type: tool_result
      tool_use_id: c1
      content: [{type: image, source: {type: base64, media_type: image/png, data: iVBORw0KGgoAAAAN}}]
      cache_control: {type: ephemeral}
dropped: []
repaired: []
