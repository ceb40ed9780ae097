"""One file for each use case. The command line only wires these up."""
