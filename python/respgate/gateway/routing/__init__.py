"""Models, their routes and upstreams, and what to make of their failures."""
