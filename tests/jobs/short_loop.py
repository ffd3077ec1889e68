"""Runs for ever through a loop of a few instructions, in which no variable changes."""

from signals import say


def samples(shard):
    say()
    while True:
        yield from shard


next(samples([]))
