"""`manifest.json`: what a reader needs besides the spec to make sense of a run's records."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, Field, model_validator

from raysearch.passwords import without_passwords
from raysearch.spec import ORIGINAL, Configuration
from raysearch.spec.final import Analyses
from raysearch.spec.identity import digest
from raysearch.spec.recipe import Model
from raysearch.spec.tasks import DEFAULT_TASK
from raysearch.spec.trial import for_id
from raysearch.store.interface import CropOffset, Fit
from raysearch.upgrade import FORMAT, Contents, Conventions, contents_of, conventions_of, current_edition


class ShiftedFacts(BaseModel):
    size: int
    validation: int
    """The first this many images may take part in selection."""
    fingerprint: str


class DataFacts(BaseModel):
    """What is known of the data without reading it again."""

    name: str
    classes: list[str]
    shape: tuple[int, int, int]
    """Channels, height, width. For detection, of the usual image: the others share its longer side."""
    mean: list[float]
    std: list[float]
    crop_fraction: float = 1.0
    """The share of the shorter side that evaluation keeps."""
    interpolation: str = "bilinear"
    fit: Fit = "crop"
    crop_offset: CropOffset = "nearest"
    """These three complete the images' `Framing`."""
    bit_depth: int | None = None
    """How many bits the pixels of its 16-bit images use, if it has any."""
    sizes: dict[str, int]
    """Images in `train`, `validation` and `test`."""
    fingerprints: dict[str, str]
    """A digest of each split's images, labels and order."""
    test_images: str = ""
    """A digest of the test images alone, at whatever size they are read. Empty if unknown."""
    shifted: dict[str, ShiftedFacts] = Field(default_factory=dict)
    warnings: list[Annotated[str, AfterValidator(without_passwords)]] = Field(default_factory=list)
    task: str = DEFAULT_TASK
    category_ids: list[int] = Field(default_factory=list)
    """A COCO file's own number for each class."""
    has_former_models: bool = Field(default=False, exclude=True)
    """As in a `Dataset`. It follows from the manifest's `conventions`."""


class CorruptionFacts(BaseModel):
    """Which corrupted images the final stage scored."""

    source: Literal["official", "generated"]
    name: str = ""
    """The official set, such as `CIFAR-10-C`."""
    fingerprint: str
    images: int
    is_paired: bool = True
    """Whether its images are the test images, in their order."""
    digests: dict[str, list[str]] = Field(default_factory=dict)
    """For official files: a digest of each corruption's pixels at each severity. Empty if unknown."""


Runtime = Literal["onnxruntime", "torch"]


class Profile(BaseModel):
    """A model's size and speed."""

    input_size: int
    parameters: int
    latency_ms: float | None
    """The median time for one image. None if the model takes no batch of one."""
    runtime: Runtime = "torch"
    """What it was timed in. Format 3 timed every model but an ONNX file in torch, and did not say so."""
    size_mb: float | None = None
    """Of the ONNX file that was timed."""
    export_error: str | None = None
    """Why there is no ONNX file to time."""
    processor: str
    threads: int = 1
    has_fixed_backbone: bool = False
    """Whether the user's function gives the same weights under every seed, but for its last layer."""

    def exceeds(self, max_latency: float | None) -> bool:
        return bool(max_latency and self.latency_ms and self.latency_ms > max_latency)


class Planning(BaseModel):
    """What a run's `plan.yaml` was made for."""

    minutes: float
    set_keys: list[tuple[str, ...]] = Field(default_factory=list)
    """Those that the user gave with `--set`. A wider plan leaves them as they are."""


class Decision(BaseModel):
    """What a round of the search chose."""

    evidence: str
    """A digest of the scores and the settings that it chose by. If they change, it chooses again."""
    chosen: list[tuple[str, str]]
    """The family and the `config_id` of each configuration."""


class Manifest(BaseModel):
    """The data, the code and the versions that a run's records were made with."""

    format: int = FORMAT
    updated: str
    """When a run last started in this folder: ISO 8601, UTC."""
    versions: dict[str, str]
    defaults: int = Field(default_factory=lambda: current_edition().defaults)
    """The edition of the defaults that the run keeps."""
    hardware: str = ""
    data: DataFacts
    corruptions: CorruptionFacts | None = None
    revisions: dict[str, int] = Field(default_factory=dict)
    """The revisions that the run's ids were made with. A method that is not listed was at its first."""
    code: dict[str, str] = Field(default_factory=dict)
    """The digest of each `module:function` in the spec."""
    references: dict[str, str] = Field(default_factory=dict)
    """The digest of each reference model's weights, and of the original's."""
    interfaces: dict[str, str] = Field(default_factory=dict)
    """For each model, a line on what it takes and gives."""
    files: dict[str, str] = Field(default_factory=dict)
    """The digest of the file of the original, and of each reference that has one."""
    starting_weights: dict[str, str] = Field(default_factory=dict)
    """By a digest of its settings, for each model that may read files: a digest of what it loaded."""
    folders: dict[str, str] = Field(default_factory=dict)
    """A digest of the files in each `transformers` folder, by its path."""
    profiles: dict[str, Profile] = Field(default_factory=dict)
    """By `profile_key`, or by the digest of a reference."""
    launch: list[str] = Field(default_factory=lambda: ["run"])
    """The command that last started the run, and its flags for where the work is done."""
    requested: list[str] = Field(default_factory=list)
    """Trials that `evaluate` added to the final stage."""
    analyses: Analyses | None = None
    """What `analyze` added to it."""
    exhausted: list[str] = Field(default_factory=list)
    """Guided families in which no new configuration could be found."""
    decisions: dict[str, Decision] = Field(default_factory=dict)
    """By the name of the choice, such as `repeats` or `pick 1 of backbones`."""
    planning: Planning | None = None
    left_out: list[str] = Field(default_factory=list)
    """Trials that did not fit in the last run's minutes."""
    unfinished: list[str] = Field(default_factory=list)
    """Sentences on the work that was missing when the tables were last written."""
    spec_checksum: str | None = None
    """The SHA-256 of `spec.yaml` as the run wrote it."""
    checksums: dict[str, str] = Field(default_factory=dict)
    """The SHA-256 of each table and report file, by its path."""
    settled: bool = False
    """Whether the tables and the report reflect every record: not while a driver works, or was killed."""

    @model_validator(mode="after")
    def _mark_former_models(self) -> Self:
        self.data.has_former_models = self.conventions.has_former_models
        return self

    @property
    def contents(self) -> Contents:
        return contents_of(self.format)

    @property
    def conventions(self) -> Conventions:
        return conventions_of(self.defaults)

    def without_paths(self, model: Model) -> Model:
        """A model that the run trains, as ids see it. Only the original can have `weights`."""
        weights = self.files.get(ORIGINAL) if model.weights else None
        return model.without_paths(weights, self.folders.get(model.folder or ""))

    def profile_key(self, configuration: Configuration) -> str:
        """The same for configurations that differ only in how their weights are trained."""
        model, has_bass_layer = configuration.model, configuration.train.balance is not None
        network = [for_id(self.without_paths(model)), self.code.get(str(model)), has_bass_layer]
        return digest([network, self.data.shape, len(self.data.classes)])

    def profile(self, configuration: Configuration) -> Profile | None:
        return self.profiles.get(self.profile_key(configuration))

    def depends_on_seed(self, configuration: Configuration) -> bool:
        """Whether another seed gives another model."""
        if not configuration.depends_on_seed:
            return False
        profile = self.profile(configuration) if configuration.is_plain_probe else None
        return not (profile and profile.has_fixed_backbone)
