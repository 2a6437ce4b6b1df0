# Instructions, a conversation and sampling settings.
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
  store: false
  stream: true
  include: [reasoning.encrypted_content]
  instructions: Be brief.
  max_output_tokens: 200
  temperature: 0.5
  input:
  - {role: user, content: Name a fruit.}
  - {role: assistant, content: [{type: output_text, text: Plum.}]}
  - {role: developer, content: Answer in Japanese.}
  - {role: user, content: [{type: input_text, text: もう一つ}]}
dropped: []
repaired: []
