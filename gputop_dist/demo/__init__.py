"""The demo's training scripts. They are run, never imported."""
