"""From a DataFrame of results to speedups, tables and figures."""
