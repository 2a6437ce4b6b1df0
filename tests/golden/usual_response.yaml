# The response to a request that sets nothing, as it starts. Cases show only what differs from it.
id: resp_ID
object: response
created_at: 1
completed_at: null
status: in_progress
incomplete_details: null
error: null
model: public
previous_response_id: null
instructions: null
output: []
usage: null
tools: []
tool_choice: auto
parallel_tool_calls: true
max_tool_calls: null
max_output_tokens: null
truncation: disabled
text: {format: {type: text}}
reasoning: {effort: null, summary: null}
temperature: 1
top_p: 1
presence_penalty: 0
frequency_penalty: 0
top_logprobs: 0
store: false
background: false
service_tier: default
metadata: {}
safety_identifier: null
prompt_cache_key: null
