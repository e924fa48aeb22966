"""When and where cases are measured: plans, the supervisor and its worker process."""
