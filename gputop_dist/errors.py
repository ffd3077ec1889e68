"""The errors that users see."""


class UserError(Exception):
    """Something that the user can put right: what went wrong, and what to do about it."""

    def __init__(self, problem: str, remedy: str) -> None:
        super().__init__(f"{problem}; {remedy}")
        self.problem = problem
        self.remedy = remedy


class Denied(UserError):
    """The job is there, and we may not read it."""
