"""Which keys a query sees: one mask to a file. `attncore.cases.spans` applies them to a case."""
