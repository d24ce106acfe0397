"""The Python API. Its public names are those of `verilane` and `verilane.aio`."""
