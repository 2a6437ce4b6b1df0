# The upstream gets its own encrypted reasoning back.
route: {profile: openai}
earlier_turn:
  upstream_reply:
    status: completed
    output:
    - {type: reasoning, id: rs_up, summary: [], encrypted_content: theirs}
    - {type: function_call, id: fc_up, call_id: c1, name: weather, arguments: '{}'}
request:
  tools: [{type: function, name: weather}]
  input: [{role: user, content: Hi}, $earlier_output, {type: function_call_output, call_id: c1, output: snow}]
--- # expected
upstream_request:
  model: upstream-model
  store: false
  stream: true
  include: [reasoning.encrypted_content]
  tools: [{type: function, name: weather}]
  input:
  - {role: user, content: Hi}
  - {type: reasoning, id: rs_up, summary: [], encrypted_content: theirs}
  - type: function_call
    id: fc_up
    call_id: c1
    name: weather
    status: completed
    arguments: '{}'
  - {type: function_call_output, call_id: c1, output: snow}
dropped: []
repaired: []
