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
  stream: true
  stream_options: {include_usage: true}
  max_tokens: 200
  temperature: 0.5
  messages:
  - {role: system, content: Be brief.}
  - {role: user, content: Name a fruit.}
  - {role: assistant, content: Plum.}
  - {role: system, content: Answer in Japanese.}
  - {role: user, content: もう一つ}
dropped: []
repaired: []
