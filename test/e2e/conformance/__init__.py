"""Runs tcc on the samples of PyTorch's OpInfo database. `tools/dev conformance --help` says how."""
