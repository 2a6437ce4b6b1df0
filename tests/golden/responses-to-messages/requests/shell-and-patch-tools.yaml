# Built-in tools become functions, and their calls and outputs become pairs.
request:
  tools:
  - {type: shell, environment: {type: local, skills: [{name: csv, description: Sums columns., path: /skills/csv}]}}
  - {type: local_shell}
  - {type: apply_patch}
  input:
  - {role: user, content: Go.}
  - {type: shell_call, call_id: c1, action: {commands: [ls], timeout_ms: null}}
  - {type: apply_patch_call, call_id: c2, status: completed, operation: {type: delete_file, path: a.py}}
  - {type: shell_call_output, call_id: c1, output: [{stdout: a.py, stderr: '', outcome: {type: exit, exit_code: 0}}]}
  - {type: apply_patch_call_output, call_id: c2, status: failed, output: Read-only.}
--- # expected
upstream_request:
  model: upstream-model
  max_tokens: 32000
  stream: true
  tools:
  - name: shell
    description: "Runs shell commands on the user's machine, and returns each one's output and exit code. They cannot read from a terminal.\n\nThese skills are in the folders shown. When one suits the task, first read its SKILL.md, and follow it:\n- csv (/skills/csv): Sums columns."
    input_schema:
      type: object
      properties:
        commands:
          type: array
          items: {type: string}
          description: Whole command lines, such as ["ls -l src", "git status"].
        timeout_ms: {type: integer, description: 'The time limit, in milliseconds.'}
        max_output_length: {type: integer, description: The most characters of output to return.}
      required: [commands]
      additionalProperties: false
  - name: local_shell
    description: 'Runs one program on the user''s machine, and returns its output. For pipes, globs or redirection, run a shell: ["bash", "-c", "ls | wc -l"].'
    input_schema:
      type: object
      properties:
        command:
          type: array
          items: {type: string}
          description: The program, then each argument, such as ["ls", "-l", "src"].
        working_directory: {type: string}
        env:
          type: object
          additionalProperties: {type: string}
          description: Environment variables to set.
        timeout_ms: {type: integer, description: 'The time limit, in milliseconds.'}
      required: [command]
      additionalProperties: false
  - name: apply_patch
    description: "Creates, changes or deletes one file. To edit several files, make one call for each.\n\ncreate_file: `diff` is the whole file, with + before every line, blank ones too:\n+def greet():\n+    print(\"hi\")\n\nupdate_file: `diff` is one or more hunks, in the order in which they occur in the file. A hunk starts with the line @@. To say where it is, add a space and the text of a line above it, such as its function's first line. Each line after that starts with a space (unchanged), - (removed) or + (added):\n@@ def greet():\n     name = ask()\n-    print(\"hi\")\n+    print(\"hi\", name)\n     return name\nGive about three unchanged lines before and after each change. Unchanged and removed lines must match the file exactly, so read it first. Write no line numbers, no --- or +++ headers, and no *** Begin Patch.\n\ndelete_file: give no `diff`."
    input_schema:
      type: object
      properties:
        type: {type: string, enum: [create_file, update_file, delete_file]}
        path: {type: string, description: 'The file, relative to the workspace.'}
        diff: {type: string, description: 'Required, except to delete.'}
      required: [type, path]
      additionalProperties: false
    cache_control: {type: ephemeral}
  messages:
  - {role: user, content: [{type: text, text: Go., cache_control: {type: ephemeral}}]}
  - role: assistant
    content:
    - {type: tool_use, id: c1, name: shell, input: {commands: [ls]}}
    - {type: tool_use, id: c2, name: apply_patch, input: {type: delete_file, path: a.py}}
  - role: user
    content:
    - {type: tool_result, tool_use_id: c1, content: [{type: text, text: "a.py\n[exit code 0]"}]}
    - type: tool_result
      tool_use_id: c2
      content: [{type: text, text: '[the tool reported an error]'}, {type: text, text: Read-only.}]
      cache_control: {type: ephemeral}
dropped: []
repaired: []
