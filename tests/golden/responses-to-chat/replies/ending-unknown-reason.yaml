# A reason that is not known to mean success is a failure.
upstream_reply:
- choices: [{index: 0, delta: {}, finish_reason: insufficient_system_resource}]
- '[DONE]'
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
      usage: ZEROS
upstream_error:
  error: {message: The upstream stopped with finish_reason 'insufficient_system_resource'.}
