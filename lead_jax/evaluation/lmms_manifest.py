"""lmms-eval's entry point. The harness loads it on every start, so it imports nothing of ours."""

from lmms_eval.models.registry_v2 import ModelManifest

MANIFEST = ModelManifest("lead_jax", simple_class_path="lead_jax.evaluation.lmms_model.LeadJax")
