"""The errors that polyframe raises."""


class PolyframeError(Exception):
    """Base class of every error that polyframe raises."""


class InputError(PolyframeError, ValueError):
    """An argument cannot be used as given."""


class FactorisationError(InputError):
    """A linear system has no solution that can be trusted."""


class BackendError(PolyframeError):
    """A backend that was asked for cannot run here."""


class FileError(InputError):
    """A file is damaged, foreign, or from a later release."""
