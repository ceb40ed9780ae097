"""MLflow's model registry. Only the child process that `registry` starts imports MLflow."""
