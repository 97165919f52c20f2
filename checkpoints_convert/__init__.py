"""Hugging Face checkpoints to parameter trees."""

import logging

# On import, transformers warns if it finds no torch, which nothing here needs.
logging.getLogger("transformers").addFilter(lambda x: "PyTorch was not found" not in str(x.msg))
