"""`verilane serve`: runs as a resource over HTTP."""
