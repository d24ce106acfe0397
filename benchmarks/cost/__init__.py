"""What Verilane costs, beside the plain way of doing the same work."""
