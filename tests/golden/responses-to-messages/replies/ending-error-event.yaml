# An error after the status line fails the response.
upstream_reply:
- {type: message_start, message: {usage: {input_tokens: 10, output_tokens: 1}}}
- {type: error, error: {type: overloaded_error, message: Overloaded}}
--- # expected
events:
- response.created: {response: {}}
- response.in_progress: {response: {}}
- error:
    code: server_error
    message: failed
    param: null
    error: {type: server_error, code: server_error, message: failed, param: null}
- response.failed:
    response:
      status: failed
      error: {type: server_error, code: server_error, message: failed, param: null}
      usage:
        input_tokens: 10
        input_tokens_details: {cached_tokens: 0, cache_write_tokens: 0}
        output_tokens: 1
        output_tokens_details: {reasoning_tokens: 0}
        total_tokens: 11
upstream_error: {type: error, error: {type: overloaded_error, message: Overloaded}}
