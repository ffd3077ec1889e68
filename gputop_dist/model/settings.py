"""What should be the same on every rank."""

Settings = tuple[tuple[str, str], ...]
"""Versions, and the variables that steer torch, NCCL, gloo and CUDA, each with its value."""
