# OpenRouter takes the effort inside an object.
route: {profile: openrouter}
request: {reasoning: {effort: low}}
--- # expected
upstream_request:
  model: upstream-model
  stream: true
  stream_options: {include_usage: true}
  reasoning: {effort: low}
  messages: [{role: user, content: Hi}]
dropped: []
repaired: []
