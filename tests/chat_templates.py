"""Small chat templates with the behaviours of real ones, and checkpoints that use them."""

import shutil

from tiny import SHARED

from lead_jax.checkpoints_convert.checkpoint import Checkpoint
from lead_jax.inputs.processor import InputProcessor

EMPTY_SECTION = "<think>\n\n</think>\n\n"
_TEXT = "{% for x in turn.content %}{{ x.text }}{% endfor %}"


def build_template(generation_prompt="", before_reply=""):
    return (
        "{% for turn in messages %}<|im_start|>{{ turn.role }}\n"
        f"{{% if turn.role == 'assistant' %}}{before_reply}{{% endif %}}{_TEXT}<|im_end|>\n"
        "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n"
        f"{generation_prompt}{{% endif %}}"
    )


_ON, _OFF = "{{ '<think>\n' }}", f"{{{{ '{EMPTY_SECTION}' }}}}"
TEMPLATES = {
    "plain": build_template(),
    "always_on": build_template(_ON),
    "default_off": build_template(
        f"{{% if enable_thinking %}}{_ON}{{% else %}}{_OFF}{{% endif %}}"
    ),
    "default_on": build_template(f"{{% if enable_thinking is false %}}{_OFF}{{% endif %}}"),
    "separate_reasoning": build_template(
        _ON, "{{ '<think>\n' ~ turn.reasoning_content ~ '\n</think>\n\n' }}"
    ),
    "dated": "{{ strftime_now('%d %b %Y') }}{% set f = '%Y-%m-%d, %B %-m' %} {{ strftime_now(f) }}"
    + build_template(),
}


def read_template(name):
    return TEMPLATES.get(name) or (SHARED / f"checkpoints/templates/{name}.jinja").read_text()


def build_processor(source, directory, template, profile=None):
    """Copy the checkpoint in `source` to `directory`, with another template."""
    shutil.copytree(source, directory, dirs_exist_ok=True)
    (directory / "chat_template.jinja").write_text(read_template(template))
    return InputProcessor(Checkpoint(directory, profile))
