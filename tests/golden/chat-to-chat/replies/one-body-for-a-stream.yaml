# A server that ignores `stream` still gives the client a stream.
upstream_reply:
  choices: [{message: {content: Hello.}, finish_reason: stop}]
--- # expected
events:
- delta: {role: assistant, content: ''}
- delta: {content: Hello.}
- delta: {}
  finish_reason: stop
- '[DONE]'
