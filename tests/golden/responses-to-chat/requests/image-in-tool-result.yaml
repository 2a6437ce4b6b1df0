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
  stream: true
  stream_options: {include_usage: true}
  tools:
  - type: function
    function: {name: screenshot, parameters: {type: object, properties: {}}}
  messages:
  - {role: user, content: Look.}
  - role: assistant
    content: null
    tool_calls: [{id: c1, type: function, function: {name: screenshot, arguments: '{}'}}]
  - {role: tool, tool_call_id: c1, content: '[the attachment is in the next message]'}
  - role: user
    content:
    - {type: text, text: 'Attached to the result of c1:'}
    - {type: image_url, image_url: {url: 'data:image/png;base64,iVBORw0KGgoAAAAN'}}
dropped: []
repaired: []
