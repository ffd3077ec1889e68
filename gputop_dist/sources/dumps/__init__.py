"""PyTorch's own flight recorder dumps, as people keep them."""
