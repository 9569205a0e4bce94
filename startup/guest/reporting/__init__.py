"""What is published while the VM runs: the log, sentinels and heartbeats."""
