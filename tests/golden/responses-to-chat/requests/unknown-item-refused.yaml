# An item that cannot be translated is refused by name.
request:
  input: [{role: user, content: Hi}, {type: hologram}]
--- # expected
refused: {code: unsupported_value, message: "'input[1].type' has the unknown value 'hologram'."}
