"""`python -m rnnframe CONFIG [++key value ...]`."""

import sys

from rnnframe.cli import main

sys.exit(main())
