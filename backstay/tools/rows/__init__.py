"""Read and move rows, on any engine."""
