"""The benchmark. Every figure is a ratio to a peer in the same run."""
