"""Times duckstring beside a recompute and the Python reference, and checks every result."""
