"""The guest's side of startup/contract: the shared constants, and the types of its input and its reports."""
