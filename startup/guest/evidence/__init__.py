"""Finds the files that the workload wrote, and applies the rules that leave some of them out."""
