# Chat takes audio as bare base64. Messages takes none.
request:
  input: [{role: user, content: [{type: input_audio, audio_url: 'data:audio/wav;base64,UklGRiQAAABXQVZF'}]}]
--- # expected
refused:
  code: unsupported_value
  message: "'input[0].content[0]' is audio input in a form that this model's API lacks."
