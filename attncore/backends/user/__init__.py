"""Users' own kernels, whose contract is docs/your-kernel.md."""
