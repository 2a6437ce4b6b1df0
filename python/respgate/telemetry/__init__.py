"""What is recorded about requests: traces, the access log, metrics and OpenTelemetry."""
