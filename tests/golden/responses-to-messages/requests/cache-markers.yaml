# The client's own markers are kept, and the gateway adds none.
request:
  input:
  - {role: system, content: [{type: input_text, text: Rules., cache_control: {type: ephemeral, ttl: 1h}}]}
  - {role: user, content: [{type: input_text, text: Book., cache_control: {type: ephemeral}}]}
  - {role: assistant, content: Read.}
  - {role: user, content: Sum it up.}
--- # expected
upstream_request:
  model: upstream-model
  max_tokens: 4096
  stream: true
  system: [{type: text, text: Rules., cache_control: {type: ephemeral, ttl: 1h}}]
  messages:
  - {role: user, content: [{type: text, text: Book., cache_control: {type: ephemeral}}]}
  - {role: assistant, content: [{type: text, text: Read.}]}
  - {role: user, content: [{type: text, text: Sum it up.}]}
dropped: []
repaired: []
