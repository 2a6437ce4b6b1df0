# An image by URL, an inline image, and a PDF.
request:
  input:
  - role: user
    content:
    - {type: input_image, image_url: 'https://example.com/cat.png'}
    - {type: input_image, image_url: 'data:image/png;base64,iVBORw0KGgoAAAAN'}
    - {type: input_file, filename: plan.pdf, file_data: 'data:application/pdf;base64,JVBERi0xLjQK'}
--- # expected
upstream_request:
  model: upstream-model
  max_tokens: 4096
  stream: true
  messages:
  - role: user
    content:
    - {type: image, source: {type: url, url: 'https://example.com/cat.png'}}
    - {type: image, source: {type: base64, media_type: image/png, data: iVBORw0KGgoAAAAN}}
    - type: document
      source: {type: base64, media_type: application/pdf, data: JVBERi0xLjQK}
      title: plan.pdf
dropped: []
repaired: []
