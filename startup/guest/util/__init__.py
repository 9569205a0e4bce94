"""Helpers that know nothing of workloads: deadlines, threads, HTTP, the console and the masking of secrets."""
