"""Two runs side by side: whether their pace differs, and where the extra time goes."""
