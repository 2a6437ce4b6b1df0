"""Copies a data folder to PostgreSQL and S3. Start at `run.py`."""
