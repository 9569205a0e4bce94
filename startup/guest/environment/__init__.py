"""What setup and the workload run in: their variables, shell, Python and container."""
