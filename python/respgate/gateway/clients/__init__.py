"""Each client protocol: how its requests reach a route, and how replies get back."""
