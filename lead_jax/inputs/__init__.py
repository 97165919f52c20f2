"""From requests, images, options and chat templates to what a model reads."""
