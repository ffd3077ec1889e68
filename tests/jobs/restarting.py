"""Fails on its first attempt, when told to."""

import os

from signals import listen, say

say(os.getpid())
listen()
raise ValueError("first try")
