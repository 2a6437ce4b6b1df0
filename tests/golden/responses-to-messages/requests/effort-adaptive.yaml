# Newer models take an effort, and show their thinking only if asked.
route: {profile: anthropic, model: claude-opus-4-7}
request: {reasoning: {effort: xhigh}}
--- # expected
upstream_request:
  model: claude-opus-4-7
  max_tokens: 128000
  stream: true
  output_config: {effort: xhigh}
  thinking: {type: adaptive, display: summarized}
  messages: [{role: user, content: [{type: text, text: Hi}]}]
dropped: []
repaired: []
