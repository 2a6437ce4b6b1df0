"""Policy, written once for both engines. `respond.py` is one turn from top to bottom."""
