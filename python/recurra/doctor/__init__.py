"""`recurra doctor`."""
