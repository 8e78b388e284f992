"""`python -m bigreg` is the `bigreg` command."""

from bigreg.cli import main

if __name__ == "__main__":
    main()
