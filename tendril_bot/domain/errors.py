"""The errors that are expected, and that people or the model are shown."""

from collections.abc import Iterator


class Refusal(Exception):
    """An expected error. Its text is plain words with the remedy, fit to show to a person or the model."""


class Outage(Exception):
    """Marks the error of a service that we depend on, and that may well work again later."""


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """Gives an error and those that it arose from."""
    while error is not None:
        yield error
        error = error.__context__
