"""Verdicts, tables and stacks as styled lines, plain text and JSON."""
