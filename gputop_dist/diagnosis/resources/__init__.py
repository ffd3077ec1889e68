"""Warnings about memory, GPUs and hosts."""
