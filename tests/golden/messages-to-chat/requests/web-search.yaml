# A server tool is never passed off as a function.
request:
  tools: [{type: web_search_20250305, name: web_search}]
--- # expected
refused:
  code: unsupported_value
  message: "'tools[0]' needs Anthropic's API: Input tag 'web_search_20250305' is not supported."
