"""Starting a real engine with a setting, and measuring it on a model's traffic."""
