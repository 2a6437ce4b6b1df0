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
  store: false
  stream: true
  include: [reasoning.encrypted_content]
  input:
  - role: user
    content:
    - {type: input_image, image_url: 'https://example.com/cat.png', detail: low}
    - {type: input_image, image_url: 'data:image/png;base64,iVBORw0KGgoAAAAN'}
    - type: input_file
      filename: plan.pdf
      file_data: data:application/pdf;base64,JVBERi0xLjQK
dropped: []
repaired: []
