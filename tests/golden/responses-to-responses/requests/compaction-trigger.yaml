# The trigger becomes a request for a summary.
request:
  input: [{role: user, content: Paint the shed.}, {role: assistant, content: Done.}, {type: compaction_trigger}]
--- # expected
upstream_request:
  model: upstream-model
  store: false
  stream: true
  include: [reasoning.encrypted_content]
  input:
  - {role: user, content: Paint the shed.}
  - {role: assistant, content: Done.}
  - type: message
    role: user
    content:
    - type: input_text
      text: The context is about to be cleared. Write the summary from which you will carry on. Include the user's goals and constraints, what has been done and decided, the exact names, paths and values that still matter, and what remains to do next. Reply with the summary alone and call no tools.
dropped: []
repaired: []
