"""`recurra.scan`: a step in PyTorch is traced, hoisted and run as a cell program. docs/architecture.md has the way."""
