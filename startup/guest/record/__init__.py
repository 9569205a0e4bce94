"""The attempt's record in the bucket: how files are described, uploaded and read back."""
