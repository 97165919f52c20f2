"""The host side: prompts and images, prefix reuse, slots and devices."""
