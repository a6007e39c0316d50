"""The two kinds of error: a wrong command, and a problem that becomes a finding."""

from gpu_fryer.records.codes import Code


class BadCommand(Exception):
    """The command cannot be carried out as given, and nothing ran."""


class FindingError(Exception):
    """A problem that stops the test of a GPU, or the whole run."""

    def __init__(self, code: Code, message: str) -> None:
        super().__init__(message)
        self.code = code


def as_finding_error(error: BaseException) -> FindingError:
    """An error as a finding. An unforeseen one is named with the place where it was raised."""
    if isinstance(error, FindingError):
        return error
    place, frame = "", error.__traceback__
    while frame:
        place = f" ({frame.tb_frame.f_globals.get('__name__')}, line {frame.tb_lineno})"
        frame = frame.tb_next
    return FindingError(Code.INTERNAL_ERROR, f"{type(error).__name__}: {error}{place}")
