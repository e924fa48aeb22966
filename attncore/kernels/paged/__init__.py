"""Attention over a paged KV cache, with the keys shared out evenly on the device.

| files | job |
|---|---|
| `functions`, `call` | the public functions, and what they ask of their arguments |
| `operands`, `settings`, `sharing`, `launch`, `kernel` | what the host works out for a shape |
| `schedule`, `plan` | which queries and keys each program takes |
| `attend` | the kernel for any GPU |
| `attend_hopper`, `load_hopper`, `latent_hopper` | on Hopper, those for prefills and for MLA |
| `join` | the kernels that put split tiles together |
| `chain`, `fp8`, `rows`, `workspace` | what the kernels share |
| `twin` | the same attention in plain torch |
"""
