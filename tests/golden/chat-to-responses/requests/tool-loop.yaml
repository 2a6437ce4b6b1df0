# A tool loop with an image, a marked system message and a developer message in mid-history.
request:
  tools: [{type: function, function: {name: look, parameters: {type: object}}}]
  messages:
    - {role: system, content: [{type: text, text: Be brief., cache_control: {type: ephemeral}}]}
    - role: user
      content: [{type: image_url, image_url: {url: "https://example.com/sky.png"}}]
    - role: assistant
      content: null
      reasoning_content: Unsigned.
      tool_calls: [{id: a, type: function, function: {name: look, arguments: '{"at":"sky"}'}}]
    - {role: tool, tool_call_id: a, content: Blue.}
    - {role: developer, content: Time is short.}
--- # expected
upstream_request:
  model: upstream-model
  store: false
  stream: true
  include: [reasoning.encrypted_content]
  tools: [{type: function, name: look, parameters: {type: object}, strict: false}]
  input:
  - {type: message, role: system, content: [{type: input_text, text: Be brief.}]}
  - type: message
    role: user
    content: [{type: input_image, image_url: 'https://example.com/sky.png', detail: auto}]
  - {type: function_call, call_id: a, name: look, arguments: '{"at":"sky"}'}
  - {type: function_call_output, call_id: a, output: Blue.}
  - {type: message, role: developer, content: [{type: input_text, text: Time is short.}]}
dropped: [cache_control, messages.reasoning]
repaired: []
