"""`lead-jax methods`."""

import json
import textwrap

from lead_jax.cli.scoring_options import AsJson
lazy from lead_jax.methods.registry import METHODS, PAPERS, describe


def methods(as_json: AsJson = False) -> None:
    """List every method, with its settings, their defaults, and its paper."""
    listed = {}
    for name, make in METHODS.items():
        method = make()
        summary = (make.__doc__ or "").strip().partition("\n")[0]
        settings = {**describe(method), **method.default_sampling}
        listed[name] = {"summary": summary, "paper": PAPERS.get(name), "settings": settings}
        if not as_json:
            shown = (f"{x}={textwrap.shorten(_typed(y), 32)}" for x, y in settings.items())
            print(name + (f" ({PAPERS[name]})" if name in PAPERS else ""), f"  {summary}", sep="\n")
            print(textwrap.indent(textwrap.fill(" ".join(shown), 96), "    "), end="\n\n")
    if as_json:
        print(json.dumps(listed, indent=2))


def _typed(value: object) -> str:
    if isinstance(value, float):
        return f"{value:g}"
    return "none" if value is None else json.dumps(value).strip('"')
