"""The sentences and tables that the terminal, the pages and the HTML report share."""
