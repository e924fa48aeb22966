"""Users' own kernels, whose contract is docs/signature.md."""
