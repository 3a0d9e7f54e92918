"""`recurra run`."""
