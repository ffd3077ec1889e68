"""Who waits for whom, and a module for each kind of hang that the waits can end in."""
