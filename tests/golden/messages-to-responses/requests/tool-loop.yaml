# A tool loop with a failed call, an image in a result and a system message in mid-history.
route: {profile: openai, model: gpt-5.6}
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
  model: gpt-5.6
  store: false
  stream: true
  include: [reasoning.encrypted_content]
  tools:
  - type: function
    name: look
    parameters: {type: object}
    strict: false
    description: Looks.
  max_output_tokens: 4096
  input:
  - type: message
    role: system
    content: [{type: input_text, text: Be brief., prompt_cache_breakpoint: {mode: explicit}}]
  - {type: message, role: user, content: [{type: input_text, text: Look twice.}]}
  - type: message
    role: assistant
    content: [{type: output_text, text: Looking., annotations: []}]
  - {type: function_call, call_id: a, name: look, arguments: '{"at":"sky"}'}
  - {type: function_call, call_id: b, name: look, arguments: '{}'}
  - type: function_call_output
    call_id: b
    output:
    - {type: input_text, text: '[the tool reported an error]'}
    - {type: input_text, text: Too dark.}
  - type: function_call_output
    call_id: a
    output: [{type: input_image, image_url: 'https://example.com/sky.png', detail: auto}]
  - {type: message, role: system, content: [{type: input_text, text: Time is short.}]}
dropped: []
repaired: []
