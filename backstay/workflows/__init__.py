"""One folder for each stage of the flow, and one file for each use case."""
