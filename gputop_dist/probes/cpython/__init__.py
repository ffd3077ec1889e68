"""CPython from outside: code objects, stacks and source lines."""
