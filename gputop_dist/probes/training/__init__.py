"""Reads the objects of a training loop: its numbers, its iterators and its optimizer."""
