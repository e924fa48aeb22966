"""What a model's attention layers are: presets, configs, and captured programs."""
