"""Tools for developers, run from the checkout as `python -m scripts.NAME`."""
