"""What a request refers to: stored responses, summaries and files."""
