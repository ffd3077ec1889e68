"""Runs tests in the guest, as an ordinary user.

    python -m scripts.vm [--yama] FOLDER PYTEST-ARGUMENTS...

FOLDER receives `results.xml`, and the tests' recordings and memory images. `--yama` sets
kernel.yama.ptrace_scope to 1.
"""

import sys
from pathlib import Path

from scripts.vm import guest

if __name__ == "__main__":
    arguments = [word for word in sys.argv[1:] if word != "--yama"]
    if len(arguments) < 2:
        sys.exit(__doc__)
    sys.exit(guest.run_tests(arguments[1:], Path(arguments[0]), int("--yama" in sys.argv)))
