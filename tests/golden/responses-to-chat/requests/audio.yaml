# Chat takes audio as bare base64. Messages takes none.
request:
  input: [{role: user, content: [{type: input_audio, audio_url: 'data:audio/wav;base64,UklGRiQAAABXQVZF'}]}]
--- # expected
upstream_request:
  model: upstream-model
  stream: true
  stream_options: {include_usage: true}
  max_tokens: 4096
  messages:
  - role: user
    content: [{type: input_audio, input_audio: {data: UklGRiQAAABXQVZF, format: wav}}]
dropped: []
repaired: []
