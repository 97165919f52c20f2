"""From traces to figures and pages."""
