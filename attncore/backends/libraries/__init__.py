"""Each library's call, written once: the benchmark runs it, and a snippet quotes its source.

A module has `version()`, and the functions that its line in `table.py` names. Such a function takes
Q, K and V, and whichever of the options in `options.py` and `tensors.py` it names. An argument with
a default is the backend's own option, as in `sglang:splits=8`. The function may compile, plan, and
build views and masks, but not copy Q, K or V. It returns the call to time, either bare or as a
`Prepared`, and the call returns the output in Q's layout. `NotImplementedError` declines a case.
A module may also have `refusals()`, a context manager that turns its library's own way of
declining into that exception.

So that a snippet stands alone, these modules import nothing of attncore but each other and the
public `attncore.kernels`.
"""
