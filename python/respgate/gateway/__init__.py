"""One request, from top to bottom. Start at `pipeline.py`."""
