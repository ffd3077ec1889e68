"""A terminal monitor for distributed PyTorch jobs. Every module but this one is internal."""

from gputop_dist._permit import allow_attach

__all__ = ["allow_attach"]
__version__ = "0.1.0"
