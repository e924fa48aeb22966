"""Our kernels inside other libraries. These import nothing of attncore but `kernels`."""
