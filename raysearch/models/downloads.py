"""The files that libraries download for their published models, and the caches in which they keep them."""

import os
from pathlib import Path
from typing import Literal
from urllib.parse import urlsplit

import torch

Cache = Literal["huggingface", "torch"]
CACHES: tuple[Cache, ...] = ("huggingface", "torch")


def cache_path(cache: Cache) -> Path:
    """This process's. The Hub's has a folder for each repository, and torch's a file for each address."""
    if cache == "torch":
        return Path(torch.hub.get_dir(), "checkpoints").absolute()
    from huggingface_hub import constants

    return Path(constants.HF_HUB_CACHE).absolute()


def move_cache(cache: Cache, folder: Path) -> None:
    """Make this process and its children keep that cache in or below `folder`."""
    if cache == "torch":
        os.environ["TORCH_HOME"] = str(folder)
        return
    from huggingface_hub import constants

    os.environ["HF_HUB_CACHE"] = str(folder)
    constants.HF_HUB_CACHE = str(folder)  # It reads the variables only as it is imported.


def stay_off_the_hub() -> None:
    """Without a network, each question to the Hub would wait for its time limit."""
    from huggingface_hub import constants

    os.environ["HF_HUB_OFFLINE"] = "1"
    constants.HF_HUB_OFFLINE = True


def file_of_url(url: str) -> Path:
    """Where torch keeps what it has downloaded from there."""
    return cache_path("torch") / os.path.basename(urlsplit(url).path)


def files_of_repository(name: str, *, with_weights: bool) -> list[Path]:
    """Those in the cache that are needed to load `OWNER/NAME[@REVISION]` without the Hub."""
    repository, _, revision = name.partition("@")
    folder = cache_path("huggingface") / "--".join(["models", *repository.split("/")])
    files = []
    commit = revision
    reference = folder / "refs" / (revision or "main")
    if reference.is_file():
        files.append(reference)
        commit = reference.read_text().strip()

    snapshot = [file for file in (folder / "snapshots" / commit).iterdir() if file.is_file()]
    files += [file for file in snapshot if file.suffix == ".json"]
    files += (folder / ".no_exist" / commit).glob("*.*")  # They note which files the repository lacks.
    if with_weights:
        safetensors = [file for file in snapshot if file.suffix == ".safetensors"]
        files += safetensors or [file for file in snapshot if file.suffix in (".bin", ".pth", ".pt", ".npz")]
    return files
