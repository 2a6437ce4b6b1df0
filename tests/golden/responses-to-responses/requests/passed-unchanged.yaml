# Hosted and custom tools, formats, effort and unknown fields pass. The upstream stores nothing.
route: {profile: openai}
request:
  store: true
  tools: [{type: web_search}, {type: custom, name: patch}]
  reasoning: {effort: high, summary: auto}
  text: {format: {type: json_object}}
  prompt_cache_key: k
  top_k: 5
--- # expected
upstream_request:
  model: upstream-model
  store: false
  stream: true
  include: [reasoning.encrypted_content]
  tools: [{type: web_search}, {type: custom, name: patch}]
  reasoning: {effort: high, summary: auto}
  text: {format: {type: json_object}}
  prompt_cache_key: k
  top_k: 5
  input: [{role: user, content: Hi}]
dropped: []
repaired: []
