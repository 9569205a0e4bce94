"""Everything before the workload starts: its code, its setup, its inputs and the outputs that it resumes from."""
