# vLLM leaves the stop sequence out of the text, and names it in `stop_reason`.
request: {stop_sequences: [END], stream: false}
upstream_reply:
  choices: [{message: {content: Done.}, finish_reason: stop, stop_reason: END}]
  usage: {prompt_tokens: 3, completion_tokens: 2}
--- # expected
response:
  id: msg_ID
  type: message
  role: assistant
  model: public
  content: [{type: text, text: Done.}]
  stop_reason: stop_sequence
  stop_sequence: END
  usage:
    input_tokens: 3
    cache_creation_input_tokens: 0
    cache_read_input_tokens: 0
    output_tokens: 2
    output_tokens_details: {thinking_tokens: 0}
