# Instructions, a conversation and sampling settings. The client set no cache marker, so the gateway
# marks the system prompt and the last two user messages.
request:
  instructions: Be brief.
  input:
  - {role: user, content: Name a fruit.}
  - {role: assistant, content: [{type: output_text, text: Plum.}]}
  - {role: developer, content: Answer in Japanese.}
  - {role: user, content: [{type: input_text, text: もう一つ}]}
  max_output_tokens: 200
  temperature: 0.5
--- # expected
upstream_request:
  model: upstream-model
  max_tokens: 200
  stream: true
  temperature: 0.5
  system: [{type: text, text: Be brief., cache_control: {type: ephemeral}}]
  messages:
  - role: user
    content: [{type: text, text: Name a fruit., cache_control: {type: ephemeral}}]
  - {role: assistant, content: [{type: text, text: Plum.}]}
  - role: user
    content:
    - {type: text, text: "<system_message>\nAnswer in Japanese.\n</system_message>"}
    - {type: text, text: もう一つ, cache_control: {type: ephemeral}}
dropped: []
repaired: []
