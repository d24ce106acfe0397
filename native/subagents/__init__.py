"""Read-only helpers that the native lane's model can hand questions to."""
