# Unknown fields pass, while the profile's rejected ones are dropped and named.
route: {profile: mistral}
request: {user: u1, random_seed: 1}
--- # expected
upstream_request:
  model: upstream-model
  messages: [{role: user, content: Hi}]
  stream: true
  random_seed: 1
dropped: [user]
repaired: []
