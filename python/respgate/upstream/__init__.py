"""HTTP to the upstreams: one pool over two kinds of connection, native and httpx."""
