"""The Textual screens. They draw what they are given."""
