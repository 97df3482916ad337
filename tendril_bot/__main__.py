"""`python -m tendril_bot` is `tendril`."""

from tendril_bot.cli import main

main()
