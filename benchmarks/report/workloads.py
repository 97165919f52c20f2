"""The caption job and the POPE job."""

import math
import random
from pathlib import Path
from typing import NamedTuple

from common import QUESTION
from PIL import Image, ImageChops

from report.workspace import Workspace

type Request = dict[str, str]

POPE_SPLIT_COUNT, POPE_QUESTION_COUNT = 3, 6  # a split asks six questions about each image
_POPE_IMAGE_SHARE = 144 / 256
_OBJECT_NAMES = (
    *("person", "bicycle", "car", "bus", "truck", "boat", "traffic light", "bench", "bird", "cat"),
    *("dog", "horse", "backpack", "handbag", "sports ball", "tennis racket", "bottle", "cup"),
    *("knife", "bowl", "pizza", "chair", "couch", "potted plant", "dining table", "laptop"),
    *("cell phone", "sink", "refrigerator", "book", "clock", "vase"),
)


class Job(NamedTuple):
    name: str
    requests: list[Request]
    new_token_count: int
    peer_batch_sizes: tuple[int, ...]


class JobTime(NamedTuple):
    seconds: float
    batch_size: int


def build_caption_job(images: list[Path], new_token_count: int) -> Job:
    requests = [{"image": str(image), "question": QUESTION} for image in images]
    name = f"{len(requests)} captions of {new_token_count} tokens"
    return Job(name, requests, new_token_count, peer_batch_sizes=(128, 256))


def build_pope_job(images: list[Path], split_count: int = POPE_SPLIT_COUNT) -> Job:
    """As in POPE's files, the splits follow one another, and an image's questions are adjacent."""
    rng = random.Random(0)
    requests = [
        {"image": str(image), "question": f"Is there a {object_name} in the image?"}
        for _ in range(split_count)
        for image in images
        for object_name in rng.sample(_OBJECT_NAMES, POPE_QUESTION_COUNT)
    ]
    name = f"{len(requests):,} POPE questions on {len(images)} images"
    return Job(name, requests, new_token_count=2, peer_batch_sizes=(24, 96, 192))


def build_jobs(workspace: Workspace, shift: int = 0) -> list[Job]:
    """With a `shift`, each job gets its own copies of the photographs, which no cache holds."""
    pope_image_count = math.ceil(len(workspace.photographs) * _POPE_IMAGE_SHARE)
    caption_images, pope_images = workspace.photographs, workspace.photographs[:pope_image_count]
    if shift:
        caption_images = shift_images(caption_images, (shift, 0), workspace.directory)
        pope_images = shift_images(pope_images, (0, shift), workspace.directory)
    return [
        build_caption_job(caption_images, workspace.new_token_count),
        build_pope_job(pope_images),
    ]


def shift_images(images: list[Path], offset: tuple[int, int], directory: Path) -> list[Path]:
    """Write copies of the same sizes whose pixels are rolled by `offset`."""
    directory /= "shifted-{}-{}".format(*offset)
    directory.mkdir(exist_ok=True)
    copies = [directory / f"{index}.jpg" for index in range(len(images))]
    for image, copy in zip(images, copies, strict=True):
        ImageChops.offset(Image.open(image).convert("RGB"), *offset).save(copy)
    return copies


def get_image_grid(workspace: Workspace) -> tuple[int, int]:
    """Return the height and width, in tokens, of the image whose first token is timed."""
    count = workspace.image_token_count
    height = max(size for size in range(1, math.isqrt(count) + 1) if count % size == 0)
    return height, count // height
