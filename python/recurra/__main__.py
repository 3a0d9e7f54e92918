"""`python -m recurra` is the `recurra` command."""

from recurra.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
