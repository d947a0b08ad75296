"""What the Python tests and the benchmark share. They run inside with-cluster."""
