"""Runs the workload, decides how it ended, and stops its processes."""
