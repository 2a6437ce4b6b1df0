# This server signs its reasoning only as the reply ends. It still goes back ahead of the call.
earlier_turn:
  upstream_reply:
    - {type: response.output_item.added, output_index: 0, item: {type: reasoning, id: rs_1, summary: []}}
    - {type: response.output_item.added, output_index: 1, item: {type: function_call, id: fc_1, call_id: a, name: look}}
    - {type: response.function_call_arguments.delta, output_index: 1, item_id: fc_1, delta: '{"at":"sky"}'}
    - type: response.completed
      response:
        output:
          - {type: reasoning, id: rs_1, summary: [], encrypted_content: theirs}
          - {type: function_call, id: fc_1, call_id: a, name: look, arguments: '{"at":"sky"}'}
request:
  messages:
    - {role: user, content: Hi}
    - $earlier_output
    - {role: user, content: [{type: tool_result, tool_use_id: a, content: Blue.}]}
--- # expected
upstream_request:
  model: upstream-model
  store: false
  stream: true
  include: [reasoning.encrypted_content]
  max_output_tokens: 4096
  input:
  - {type: message, role: user, content: [{type: input_text, text: Hi}]}
  - {type: reasoning, summary: [], encrypted_content: theirs}
  - {type: function_call, call_id: a, name: look, arguments: '{"at":"sky"}'}
  - {type: function_call_output, call_id: a, output: Blue.}
dropped: []
repaired: []
