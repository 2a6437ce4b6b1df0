"""Responses that go on after their request has been answered. Each is a job; start at job.py."""
