"""The Textual screens. They draw what they are given."""

import sys

# asyncio loads ssl if it can, which takes 3 MB, and no screen makes a connection.
if "ssl" not in sys.modules:
    sys.modules["ssl"] = None  # type: ignore[assignment]
    import asyncio  # noqa: F401

    del sys.modules["ssl"]
