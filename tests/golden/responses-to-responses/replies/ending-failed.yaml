# A failed response gets an error event ahead of it.
upstream_reply:
- {type: response.created, response: {id: resp_up, model: upstream-model, status: in_progress}}
- type: response.failed
  response: {status: failed, error: {code: server_error, message: Out of memory}, output: []}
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
upstream_error: {error: {code: server_error, message: Out of memory}}
