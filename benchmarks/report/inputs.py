"""The photographs and model files that the user names."""

import argparse
from pathlib import Path

_SHARED = Path(__file__).parents[3] / "shared"
_MODEL_DIRECTORIES = ("qwen2-tokenizer", "Qwen2.5-VL-7B-Instruct")


def add_input_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--photographs",
        type=Path,
        default=_SHARED / "data/coco/images",
        help="a directory of JPEG or PNG files, such as COCO's",
    )
    parser.add_argument(
        "--model-files",
        nargs="+",
        type=Path,
        default=[_SHARED / "checkpoints" / name for name in _MODEL_DIRECTORIES],
        help="directories that together hold Qwen2.5-VL-7B's config, template and tokenizer",
    )


def list_photographs(directory: Path, count: int) -> list[Path]:
    files = sorted(directory.resolve().glob("*"))
    photographs = [file for file in files if file.suffix.lower() in (".jpg", ".jpeg", ".png")]
    if len(photographs) < count:
        raise SystemExit(f"--photographs {directory} has {len(photographs)} images; need {count}")
    return photographs[:count]


def list_model_files(directories: list[Path]) -> list[Path]:
    """Return all but the weights and their index. Of two with one name, the later one counts."""
    files = [
        file
        for directory in directories
        for file in sorted(directory.resolve().glob("*"))
        if file.suffix in (".json", ".jinja", ".txt") and "safetensors" not in file.name
    ]
    if "config.json" not in {file.name for file in files}:
        raise SystemExit(f"--model-files {' '.join(map(str, directories))} has no config.json")
    return files
