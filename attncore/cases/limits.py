"""How much a suite may hold. More is refused early, since listing it would take minutes."""

from attncore.cases.case import Case
from attncore.errors import InputError

MAX_CASES = 50_000
MAX_SUITE_BYTES = 20 * 2**20
MAX_REQUESTS = 2**25
MAX_LENGTHS = 2**22  # a request with a length of its own costs far more to list


class TooManyRequests(InputError):
    """It is about all the cases, so that leaving out the last one is no answer."""

    def __init__(self, limit: int, things: str) -> None:
        super().__init__(f"the cases so far have more than the limit of {limit:,} {things}")


class RequestCounter:
    """Adds up the requests of cases as they are built, and refuses too many."""

    def __init__(self) -> None:
        self._requests = self._lengths = 0

    def add(self, case: Case) -> Case:
        self._requests += case.batch
        if case.ragged or case.requests:
            self._lengths += case.batch
        if self._requests > MAX_REQUESTS:
            raise TooManyRequests(MAX_REQUESTS, "requests")
        if self._lengths > MAX_LENGTHS:
            raise TooManyRequests(MAX_LENGTHS, "requests with lengths of their own")
        return case
