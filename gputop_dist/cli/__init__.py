"""The command line: one small module for each command."""

from gputop_dist.cli.imports import without

# It would bring `inspect` and `ast` with it, and we use none of its types.
with without("typing_extensions"):
    import msgspec  # noqa: F401
