"""The solver of large packages: conjugate gradients, preconditioned by local kriging."""
