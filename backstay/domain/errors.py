"""Errors that a user can act on. Each message gives the cause and the next step."""


class BackstayError(Exception):
    exit_code = 1


class RefusedError(BackstayError):
    """The request was understood, and Backstay will not carry it out."""


class InputError(BackstayError):
    """Wrong usage, settings or input file."""

    exit_code = 2


class UnavailableError(BackstayError):
    """A database, catalog, model or download did not answer. Trying again may help."""

    exit_code = 3


class NoAnswerError(UnavailableError):
    """The language model could not be reached, or answered with an error."""


class CommittedError(UnavailableError):
    """A plan or its undo has taken effect, but the table could not be read afterwards."""


class BusyError(UnavailableError):
    """Another process holds the lock for this work."""


class QueryError(Exception):
    """A query on rows has no answer. Its text is a phrase, for the caller's own sentence."""


class UnreadableError(QueryError):
    """No query on these rows would fare better."""


class OutOfTimeError(UnreadableError):
    pass


class StoppedError(Exception):
    """The process was asked to stop. The work goes on from its last checkpoint, later."""


class NotScoredError(Exception):
    """An ML model could not be run. Its text is a phrase, for the caller's own sentence."""
