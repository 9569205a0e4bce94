"""The VM itself: its disk, processes and GPUs, the journal on its disk, and the signs that it must stop."""
