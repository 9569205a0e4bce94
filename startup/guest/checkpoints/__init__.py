"""--checkpoint: tells finished checkpoints from unfinished ones, and copies the finished ones to the bucket."""
