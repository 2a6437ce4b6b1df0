# Each setting under the route's name for it. What has no place there is named.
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
  model: upstream-model
  stream: true
  stream_options: {include_usage: true}
  max_tokens: 4096
  temperature: 0.5
  safety_identifier: u1
  response_format:
    type: json_schema
    json_schema: {name: response, strict: false, schema: {type: object}}
  tool_choice: required
  parallel_tool_calls: false
  reasoning_effort: low
  tools: [{type: function, function: {name: look, parameters: {type: object}}}]
  messages: [{role: user, content: Hi}]
dropped: [cache_control, top_k]
repaired: []
