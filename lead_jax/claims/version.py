"""The version of claim extraction, which a controller's run records among its settings."""

# Increment it when a text may give other claims, so that no run resumes across the change.
# Releases up to 0.8.0 recorded none.
CLAIMS_VERSION = 2
