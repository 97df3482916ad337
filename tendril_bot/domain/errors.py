"""The errors that are expected, and that people or the model are shown."""


class Refusal(Exception):
    """An expected error. Its text is plain words with the remedy, fit to show to a person or the model."""


class Outage(Exception):
    """Marks the error of a service that we depend on, and that may well work again later."""
