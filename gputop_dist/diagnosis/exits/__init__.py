"""Jobs in which ranks have ended."""
