"""Attention over a paged KV cache, with the keys shared out evenly on the device.

`functions.py` has the arguments, `settings.py`, `sharing.py` and `launch.py` what the host does,
and `twin.py` the same attention in plain torch. The kernels are `schedule.py`, `attend.py`,
`attend_hopper.py` and `join.py`.
"""
