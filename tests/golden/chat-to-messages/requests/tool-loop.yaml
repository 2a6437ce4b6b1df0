# A tool loop with an image, a marked system message and a developer message in mid-history.
route: {profile: anthropic, model: claude-sonnet-4-5}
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
  model: claude-sonnet-4-5
  max_tokens: 64000
  stream: true
  tools: [{name: look, input_schema: {type: object}}]
  system: [{type: text, text: Be brief., cache_control: {type: ephemeral}}]
  messages:
  - role: user
    content: [{type: image, source: {type: url, url: 'https://example.com/sky.png'}}]
  - {role: assistant, content: [{type: tool_use, id: a, name: look, input: {at: sky}}]}
  - role: user
    content:
    - {type: tool_result, tool_use_id: a, content: [{type: text, text: Blue.}]}
    - {type: text, text: "<system_message>\nTime is short.\n</system_message>"}
dropped: [messages.reasoning]
repaired: []
