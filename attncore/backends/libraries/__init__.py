"""A folder for each library, which says all that its backends are.

Its `__init__.py` declares them in `BACKENDS`, and imports neither torch nor the library. Its
`adapter.py` has the library's calls, written once: the benchmark runs them, and a snippet quotes
their source. So that a snippet stands alone, an adapter imports nothing of attncore but the modules
beside these folders and `attncore.kernels`.

An adapter has `version()`, and the functions that its `Call`s name. Such a function takes Q, K and
V, and whichever of the options in `options.py` and `tensors.py` it names. An argument with a
default is the backend's own option, as in `sglang:splits=8`. The function may compile, plan, and
build views and masks, but not copy Q, K or V. It returns the call to time, either bare or as a
`Prepared`, and the call returns the output in Q's layout. `NotImplementedError` declines a case.
An adapter may also have `refusals()`, a context manager that turns its library's own way of
declining into that exception.
"""
