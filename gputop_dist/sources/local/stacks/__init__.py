"""Follows a process's threads: `probes/cpython` reads them, and `interpret` says what they do."""
