"""The samples of a recording as bytes. Released files pin this, so it stands apart from `model`."""
