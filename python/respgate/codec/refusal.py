"""The one error that both engines raise for a request they will not convert."""

from typing import Self


class Refusal(Exception):
    """A 400: `param` is the path of the offending field, `problem` what is wrong with it."""

    def __init__(self, code: str, param: str, problem: str) -> None:
        self.code = code
        self.param = param
        self.problem = problem

    def within(self, parent: str) -> Self:
        """Puts a parent's name before `param`."""
        self.param = f"{parent}.{self.param}" if self.param else parent
        return self

    def __str__(self) -> str:
        subject = f"'{self.param}'" if self.param else "The request body"
        return f"{subject} {self.problem}."
