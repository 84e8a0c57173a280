"""The worker that rankcast starts in the user's Python; see rankcast_torch."""

import sys

if sys.version_info < (3, 10):  # noqa: UP036
    sys.exit("rankcast's PyTorch worker needs Python 3.10 or newer; choose another with --python")

from rankcast_torch.worker import main

if __name__ == "__main__":
    main(sys.argv[1])
