"""A snapshot on its way from a node to the monitor, in a form derived from the types of `model`."""
