"""The worker of `rankcast dry-run`; see rankcast_dry."""

import sys

if sys.version_info < (3, 10):  # noqa: UP036
    sys.exit("rankcast dry-run needs Python 3.10 or newer on the PATH, or in RANKCAST_PYTHON")

from rankcast_dry.supervisor import main

if __name__ == "__main__":
    main(sys.argv[1])
