#!/usr/bin/env python3
"""Run a config: `python rnn.py CONFIG [++key value ...]`. The same as the `rnnframe` command."""

import sys

from rnnframe.cli import main

if __name__ == "__main__":
    sys.exit(main())
