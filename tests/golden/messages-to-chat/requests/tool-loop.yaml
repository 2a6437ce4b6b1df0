# A tool loop with a failed call, an image in a result and a system message in mid-history.
request:
  system:
    - {type: text, text: "x-anthropic-billing-header: cc_version=1"}
    - {type: text, text: Be brief., cache_control: {type: ephemeral}}
  tools: [{name: look, description: Looks., input_schema: {type: object}}]
  messages:
    - {role: user, content: Look twice.}
    - role: assistant
      content:
        - {type: text, text: Looking.}
        - {type: tool_use, id: a, name: look, input: {at: sky}}
        - {type: tool_use, id: b, name: look, input: {}}
    - role: user
      content:
        - {type: tool_result, tool_use_id: b, content: Too dark., is_error: true}
        - type: tool_result
          tool_use_id: a
          content: [{type: image, source: {type: url, url: "https://example.com/sky.png"}}]
    - {role: system, content: Time is short.}
--- # expected
upstream_request:
  model: upstream-model
  stream: true
  stream_options: {include_usage: true}
  max_tokens: 4096
  tools:
  - type: function
    function: {name: look, description: Looks., parameters: {type: object}}
  messages:
  - {role: system, content: Be brief.}
  - {role: user, content: Look twice.}
  - role: assistant
    content: Looking.
    tool_calls:
    - {id: a, type: function, function: {name: look, arguments: '{"at":"sky"}'}}
    - {id: b, type: function, function: {name: look, arguments: '{}'}}
  - {role: tool, tool_call_id: a, content: '[the attachment is in the next message]'}
  - {role: tool, tool_call_id: b, content: "[the tool reported an error]\nToo dark."}
  - role: user
    content:
    - {type: text, text: 'Attached to the result of a:'}
    - {type: image_url, image_url: {url: 'https://example.com/sky.png'}}
  - {role: system, content: Time is short.}
dropped: [cache_control]
repaired: []
