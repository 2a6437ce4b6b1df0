# Each setting under the route's name for it. What has no place there is named.
route: {profile: openai, model: gpt-5.6}
request:
  tools: [{name: look, input_schema: {type: object}, cache_control: {type: ephemeral}}]
  tool_choice: {type: any, disable_parallel_tool_use: true}
  thinking: {type: adaptive}
  output_config: {effort: low, format: {type: json_schema, schema: {type: object}}}
  stop_sequences: [END]
  metadata: {user_id: u1}
  temperature: 0.5
  top_k: 3
--- # expected
upstream_request:
  model: gpt-5.6
  store: false
  stream: true
  include: [reasoning.encrypted_content]
  tools: [{type: function, name: look, parameters: {type: object}, strict: false}]
  tool_choice: required
  parallel_tool_calls: false
  reasoning: {effort: low, summary: auto}
  text: {format: {type: json_schema, name: response, schema: {type: object}, strict: false}}
  max_output_tokens: 4096
  safety_identifier: u1
  input: [{type: message, role: user, content: [{type: input_text, text: Hi}]}]
dropped: [cache_control, top_k, temperature]
repaired: []
