import pytest

from attncore.cases.suite import suite_from_data


@pytest.fixture(autouse=True)
def nothing_compiled():
    """A capture notes that its process has compiled code, as an earlier test may have."""
    from torch._dynamo.utils import counters

    counters.clear()


@pytest.fixture
def counts():
    """counts(calls) gives each captured case with its number of calls."""
    return lambda calls: suite_from_data({"name": "test"} | calls.suite).calls()


@pytest.fixture
def only_case(counts):
    def only(calls):
        (case,) = counts(calls)
        return case

    return only
