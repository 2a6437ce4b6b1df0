# Calls to built-in tools are announced once their arguments are whole.
request:
  tools: [{type: shell}, {type: local_shell}, {type: apply_patch}]
upstream_reply:
- choices: [{index: 0, delta: {tool_calls: [{index: 0, id: c1, function: {name: shell, arguments: '{"commands":["ls"]}'}}]}}]
- choices: [{index: 0, delta: {tool_calls: [{index: 1, id: c2, function: {name: local_shell, arguments: '{"command":["pwd"]}'}}]}}]
- choices: [{index: 0, delta: {tool_calls: [{index: 2, id: c3, function: {name: apply_patch, arguments: '{"type":"create_file","path":"a","diff":"+hi"}'}}]}}]
- choices: [{index: 0, delta: {}, finish_reason: tool_calls}]
- '[DONE]'
--- # expected
events:
- response.created: {response: {tools: [{type: shell}, {type: local_shell}, {type: apply_patch}]}}
- response.in_progress: {response: {}}
- response.output_item.added:
    output_index: 0
    item:
      type: shell_call
      id: sh_ID00
      status: in_progress
      call_id: c1
      action: {commands: []}
- response.output_item.added:
    output_index: 1
    item:
      type: local_shell_call
      id: lsh_ID01
      status: in_progress
      call_id: c2
      action: {type: exec, command: [pwd], env: {}}
- response.output_item.added:
    output_index: 2
    item:
      type: apply_patch_call
      id: apc_ID02
      status: in_progress
      call_id: c3
      operation: {type: create_file, path: a, diff: +hi}
- response.shell_call_command.added: {output_index: 0, command_index: 0, command: ''}
- response.shell_call_command.delta: {output_index: 0, command_index: 0, delta: ls}
- response.shell_call_command.done: {output_index: 0, command_index: 0, command: ls}
- response.output_item.done:
    output_index: 0
    item:
      type: shell_call
      id: sh_ID00
      status: completed
      call_id: c1
      action: {commands: [ls]}
- response.output_item.done:
    output_index: 1
    item:
      type: local_shell_call
      id: lsh_ID01
      status: completed
      call_id: c2
      action: {type: exec, command: [pwd], env: {}}
- response.output_item.done:
    output_index: 2
    item:
      type: apply_patch_call
      id: apc_ID02
      status: completed
      call_id: c3
      operation: {type: create_file, path: a, diff: +hi}
- response.completed:
    response:
      status: completed
      completed_at: NOW
      output: [sh_ID00, lsh_ID01, apc_ID02]
      usage: ZEROS
