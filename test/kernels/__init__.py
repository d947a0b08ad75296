"""Checks the kernels that are generated for the benchmark's queries."""
