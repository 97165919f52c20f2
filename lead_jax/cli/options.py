"""The options that every decoding command takes, defined once."""

import dataclasses
from typing import Annotated, Any

import typer

from lead_jax.checkpoints_convert.quantise import checked_scheme
from lead_jax.cli.groups import assignments
lazy from lead_jax.engine.loading import Loader
lazy from lead_jax.inputs.decoding import Decoding, Options


def _option(text: str, *names: str, **more: Any) -> Any:
    return typer.Option(*names, help=text, rich_help_panel="Model and decoding", **more)


Dtype = Annotated[str, _option("The weights' type: bfloat16 or float32.")]
Quantize = Annotated[
    str | None, _option("int8 keeps the decoder's weights in 8 bits.", callback=checked_scheme)
]
Profile = Annotated[
    str | None,
    _option("A known model's wording and settings, for a local copy; none turns it off."),
]


@dataclasses.dataclass(frozen=True)
class DecodingArguments:
    model: Annotated[str, _option("A hub id, or a Hugging Face, LoRA or converted folder.")]
    method: Annotated[
        str, _option("See `lead-jax methods`. Join several with +. Your own is MODULE:CLASS.")
    ] = "auto"
    settings: Annotated[
        list[str] | None, _option("A method's setting. Repeatable.", "--set", metavar="NAME=VALUE")
    ] = None
    greedy: Annotated[bool, _option("Take the likeliest token.", "--greedy")] = False
    temperature: Annotated[
        float | None,
        _option("The sampling temperature; 0 is greedy.", show_default="the profile's, or 0.6"),
    ] = None
    top_k: Annotated[
        int | None, _option("Sample among this many tokens; 0 is all.", show_default="20")
    ] = None
    top_p: Annotated[
        float | None,
        _option(
            "Sample within this much probability; 1 is all.", show_default="the profile's, or 0.95"
        ),
    ] = None
    min_p: Annotated[
        float | None,
        _option("Drop tokens below this share of the top probability.", show_default="0"),
    ] = None
    repetition_penalty: Annotated[
        float | None, _option("Above 1, discourages repeated tokens.", show_default="1")
    ] = None
    presence_penalty: Annotated[
        float | None,
        _option(
            "Subtracted from the logits of generated tokens.", show_default="the profile's, or 0"
        ),
    ] = None
    thinking: Annotated[
        bool | None,
        _option(
            "Whether the model thinks first.",
            "--thinking/--no-thinking",
            show_default="on, if it can",
        ),
    ] = None
    seed: Annotated[int, _option("The seed for sampling.")] = 0
    max_new_tokens: Annotated[
        int | None,
        _option(
            "The longest answer.",
            show_default="the profile's, or 4096; 25600 for lead-released and swireasoning",
        ),
    ] = None
    max_image_tokens: Annotated[
        int | None,
        _option("Shrink each image to this many tokens.", show_default="the checkpoint's limit"),
    ] = None
    system: Annotated[str | None, _option("A system prompt.")] = None
    instruction: Annotated[
        str | None,
        _option("A line to add after the question, replacing a profile's or benchmark's."),
    ] = None
    stop: Annotated[
        list[str] | None,
        _option(
            r"End the visible answer at this text; \n is a new line. Repeatable.", metavar="TEXT"
        ),
    ] = None
    choices: Annotated[
        list[str] | None,
        _option("Allow only these answers. Repeatable.", "--choice", metavar="TEXT"),
    ] = None
    record: Annotated[
        str | None,
        _option("Also record for each token: alternatives, attention, evidence, or all."),
    ] = None
    draft: Annotated[
        bool, _option("Verify several guessed tokens in each pass, where that saves time.")
    ] = True
    recipe: Annotated[
        str | None, _option("A paper's prompt and sampling: lead-paper or visual-entropy-paper.")
    ] = None
    profile: Profile = None
    dtype: Dtype = "bfloat16"
    quantize: Quantize = None
    mesh: Annotated[
        str | None,
        _option(
            "Replicas, and chips for each, as in data=2,model=4.", show_default="every local device"
        ),
    ] = None
    dry_run: Annotated[
        bool, _option("Print the settings and the first prompts; load no weights.", "--dry-run")
    ] = False

    @property
    def options(self) -> Options:
        """As `Model.ask` and `Model.generate` take them."""
        given: Any = {name: getattr(self, name, None) for name in Options.__annotations__}
        given["settings"] = assignments("--set", self.settings)
        given["stop"] = [text.replace("\\n", "\n") for text in self.stop or ()]
        given["choices"] = self.choices or None
        options: Any = {name: value for name, value in given.items() if value is not None}
        return options

    @property
    def load_options(self) -> Any:
        return {name: getattr(self, name) for name in ("dtype", "quantize", "profile", "mesh")}

    def loader(self) -> Loader:
        return Loader.open(self.model, **self.load_options)

    def resolve(self, loader: Loader) -> Decoding:
        return Decoding.resolve(loader.checkpoint, **self.options)
