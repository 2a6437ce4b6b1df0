"""Ids that sort by time, so that indexes only ever grow at their end."""

import os
import random
import re
import time

_random = random.Random()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_random.seed)

AFTER_EVERY_ID = "g"  # ids are hexadecimal

# Anything else is not looked up: PostgreSQL refuses text that holds a NUL.
is_plausible = re.compile(r"[\x21-\x7e]{1,200}").fullmatch
is_key_name = re.compile(r"\w[\w.@+-]{0,63}").fullmatch  # or a team's
is_upload = re.compile(r"file-[0-9a-f]{32}").fullmatch


def new_id(now: float | None = None) -> str:
    """32 hex digits: milliseconds, then random ones. No secret; every lookup checks the owner."""
    return f"{int((now or time.time()) * 1000):012x}{_random.getrandbits(80):020x}"


def first_id_at(moment: float) -> str:
    """A string that sorts after every earlier id, and before the rest."""
    return f"{max(0, int(moment * 1000)):012x}"
