"""Small clients for the metadata server, Compute Engine and Cloud Storage."""
