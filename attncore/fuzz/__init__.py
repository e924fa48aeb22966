"""Drawing awkward cases for a kernel, and shrinking those that it fails."""
