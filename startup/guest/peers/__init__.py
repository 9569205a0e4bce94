"""--nodes: how the nodes of one attempt start together and end together, with no client alive."""
