"""How fast a job moves, and who holds it up."""
