"""What outlives a request: responses, files, keys, traces, usage and the limits' counters."""
