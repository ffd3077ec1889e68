"""Marks what the product still gets wrong, so that a fix cannot pass unnoticed."""

import pytest


class WrongAnswer(AssertionError):
    """The product answered, and wrongly. A job that fails to start is no such thing."""


def require(holds, shown):
    if not holds:
        raise WrongAnswer(shown)


def still_wrong(reason, when=True, strict=True):
    return pytest.mark.xfail(when, reason=reason, raises=WrongAnswer, strict=strict)
