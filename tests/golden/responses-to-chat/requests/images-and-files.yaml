# An image by URL, an inline image, and a PDF.
request:
  input:
  - role: user
    content:
    - {type: input_image, image_url: 'https://example.com/cat.png', detail: low}
    - {type: input_image, image_url: 'data:image/png;base64,iVBORw0KGgoAAAAN'}
    - {type: input_file, filename: plan.pdf, file_data: 'data:application/pdf;base64,JVBERi0xLjQK'}
--- # expected
upstream_request:
  model: upstream-model
  stream: true
  stream_options: {include_usage: true}
  max_tokens: 4096
  messages:
  - role: user
    content:
    - {type: image_url, image_url: {url: 'https://example.com/cat.png', detail: low}}
    - {type: image_url, image_url: {url: 'data:image/png;base64,iVBORw0KGgoAAAAN'}}
    - type: file
      file: {filename: plan.pdf, file_data: 'data:application/pdf;base64,JVBERi0xLjQK'}
dropped: []
repaired: []
