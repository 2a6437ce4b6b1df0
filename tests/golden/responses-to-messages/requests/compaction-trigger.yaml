# The trigger becomes a request for a summary.
request:
  input: [{role: user, content: Paint the shed.}, {role: assistant, content: Done.}, {type: compaction_trigger}]
--- # expected
upstream_request:
  model: upstream-model
  max_tokens: 32000
  stream: true
  messages:
  - role: user
    content: [{type: text, text: Paint the shed., cache_control: {type: ephemeral}}]
  - {role: assistant, content: [{type: text, text: Done.}]}
  - role: user
    content:
    - type: text
      text: The context is about to be cleared. Write the summary from which you will carry on. Include the user's goals and constraints, what has been done and decided, the exact names, paths and values that still matter, and what remains to do next. Reply with the summary alone and call no tools.
      cache_control: {type: ephemeral}
dropped: []
repaired: []
