"""The gateway with nothing recorded, to show what traces, usage, metrics and logs cost."""

from respgate.api import endpoint
from respgate.cli import main

endpoint.record = lambda exchange: None  # workers import this module too

if __name__ == "__main__":
    main()
