# A whole stream without a `finish_reason` gets one. The usage was only asked for by the gateway.
upstream_reply:
  - {id: c, object: chat.completion.chunk, created: 1, model: theirs, choices: [{index: 0, delta: {content: Hello.}, finish_reason: null}]}
  - {id: c, object: chat.completion.chunk, created: 1, model: theirs, choices: [], usage: {prompt_tokens: 3, completion_tokens: 2, total_tokens: 5}}
  - "[DONE]"
--- # expected
events: [{delta: {content: Hello.}}, {delta: {}, finish_reason: stop}, '[DONE]']
