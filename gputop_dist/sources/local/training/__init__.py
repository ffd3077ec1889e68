"""What a rank's training is doing, many times a second, and how far it has come."""
