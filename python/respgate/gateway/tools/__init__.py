"""Tools that the gateway runs itself. Start at loop.py."""
