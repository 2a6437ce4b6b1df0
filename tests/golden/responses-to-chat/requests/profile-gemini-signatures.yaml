# A call returns with its thought signature, and a call that has none gets the stand-in.
route: {profile: gemini, model: gemini-3-pro}
earlier_turn:
  upstream_reply:
  - choices:
    - index: 0
      finish_reason: tool_calls
      delta:
        tool_calls:
        - index: 0
          id: c1
          function: {name: weather, arguments: '{}'}
          extra_content: {google: {thought_signature: c2lnbmVk}}
request:
  tools: [{type: function, name: weather}]
  input:
  - {role: user, content: Hi}
  - $earlier_output
  - {type: function_call_output, call_id: c1, output: snow}
  - {type: function_call, call_id: c2, name: weather, arguments: '{}'}
  - {type: function_call_output, call_id: c2, output: fog}
--- # expected
upstream_request:
  model: gemini-3-pro
  stream: true
  stream_options: {include_usage: true}
  tools:
  - {type: function, function: {name: weather, parameters: {type: object, properties: {}}}}
  messages:
  - {role: user, content: Hi}
  - role: assistant
    content: null
    tool_calls:
    - id: c1
      type: function
      function: {name: weather, arguments: '{}'}
      extra_content: {google: {thought_signature: c2lnbmVk}}
  - {role: tool, tool_call_id: c1, content: snow}
  - role: assistant
    content: null
    tool_calls:
    - id: c2
      type: function
      function: {name: weather, arguments: '{}'}
      extra_content: {google: {thought_signature: skip_thought_signature_validator}}
  - {role: tool, tool_call_id: c2, content: fog}
dropped: []
repaired: []
