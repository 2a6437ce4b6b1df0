# A summary that the client sends back is opened, and goes after the system prompt.
earlier_turn:
  input: [{role: user, content: Paint the shed.}, {type: compaction_trigger}]
  upstream_reply:
  - choices: [{index: 0, delta: {content: The shed is red.}, finish_reason: stop}]
request:
  instructions: Be brief.
  input: [$earlier_output, {role: user, content: Now the fence.}]
--- # expected
upstream_request:
  model: upstream-model
  stream: true
  stream_options: {include_usage: true}
  max_tokens: 4096
  messages:
  - {role: system, content: Be brief.}
  - role: user
    content: "This conversation is already under way; its earlier part was replaced by your summary below. Messages after it may repeat requests that the summary covers. Carry on from where the summary ends, and do not redo finished work.\n\nThe shed is red."
  - {role: user, content: Now the fence.}
dropped: []
repaired: []
