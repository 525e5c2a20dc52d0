"""A cache of the Hugging Face Hub with made-up weights, so that no test downloads any."""

SMALL_TIMM = "test_resnet.r160_in1k"
COMMIT = "0123456789" * 4


def snapshot_folder(cache, repository):
    folder = cache / f"models--{repository.replace('/', '--')}"
    (folder / "refs").mkdir(parents=True)
    (folder / "refs" / "main").write_text(COMMIT)
    (folder / "snapshots" / COMMIT).mkdir(parents=True)
    return folder / "snapshots" / COMMIT


def put_in_hub_cache(cache, timm_name):
    """As the Hub's client does, with a link to the content."""
    import timm
    from safetensors.torch import save_file

    snapshot = snapshot_folder(cache, f"timm/{timm_name}")
    blobs = snapshot.parents[1] / "blobs"
    blobs.mkdir()
    save_file(timm.create_model(timm_name).state_dict(), blobs / "weights")
    (snapshot / "model.safetensors").symlink_to("../../blobs/weights")
    return snapshot
