"""`python -m scsf_nb`, which is how torchrun starts the command line."""

from .cli import main

raise SystemExit(main())
