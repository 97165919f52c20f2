"""What several commands print."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from lead_jax.core.escaping import escape_control_characters


def dry_run(settings: Mapping[str, Any], prompts: Iterable[str]) -> None:
    print(json.dumps(settings, indent=2))
    for prompt in prompts:
        print(f"\n{escape_control_characters(prompt)}")
