"""Reads what `respgate check --probe` prints."""

import re
import tomllib


def verdicts(printed):
    return dict(re.findall(r"^  ([a-z ]+?) +(ok|skipped|weak|FIX|FAILED)\b", printed, re.MULTILINE))


def advice(printed):
    """The quirks to paste."""
    line = re.search(r"^ +quirks = .*", printed, re.MULTILINE)
    return tomllib.loads(line[0])["quirks"] if line else {}
