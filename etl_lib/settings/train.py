"""`train.*`: the training job. Never stored in a version, so that a dataset cannot name a command to run."""

import shlex
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from etl_lib.settings.base import Section, split_commas

# All that Airflow's trigger form may set. None of them points at a program, a machine or a place.
FORM_KEYS = tuple(
    f"train.{name}" for name in ("preset", "epochs", "learning_rate", "batch_frames", "seed", "min_new_hours")
)

Command = Annotated[
    tuple[str, ...], BeforeValidator(lambda value: shlex.split(value) if isinstance(value, str) else value)
]
_NAME = r"^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$"
_Variable = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]
_QUANTITY = r"^\d+(\.\d+)?(m|[kMGT]|[KMGT]i)?$"


class KubernetesSettings(Section):
    namespace: str = Field("default", pattern=_NAME)
    """The Job is made in this namespace."""

    service_account: str | None = Field(None, pattern=_NAME)
    """The pod runs as this account, which must reach the dataset. By default it is the namespace's own."""

    node_selector: dict[str, str] = Field({})
    """The pod runs on a node that has these labels and values."""

    cpu: str = Field("4", pattern=_QUANTITY)
    """The pod requests this many CPUs."""

    memory: str = Field("16Gi", pattern=_QUANTITY)
    """The pod requests this much memory."""

    volumes: dict[str, Annotated[str, Field(pattern="^/")]] = Field({})
    """Name persistent volume claims, each with the path at which it is mounted."""

    secrets: Annotated[tuple[Annotated[str, Field(pattern=_NAME)], ...], BeforeValidator(split_commas)] = ()
    """Name Secrets in the namespace. Each of their keys becomes an environment variable."""

    patience_minutes: float = Field(15, ge=0)
    """The job fails if its pod cannot start for this long, because of a quota, an admission rule, or a missing image or
    Secret. Until then the log gives the cause.
    """


class VertexSettings(Section):
    project: str | None = Field(None, pattern=r"^[a-z0-9][a-z0-9.:-]*$")
    """The job runs in this Google Cloud project."""

    region: str = Field("us-central1", pattern=r"^[a-z]+(-[a-z]+)+\d+$")  # part of a host name
    """The job runs in this region."""

    machine_type: str | None = None
    """For L4, A100 and H100 cards, a type that fits `train.gpus` is chosen, and one that does not fit is refused. For
    other cards, set it.
    """

    accelerator: str = Field("NVIDIA_L4", pattern=r"^[A-Z0-9_]+$")
    """Name the type of GPU."""

    service_account: str | None = None
    """The job runs as this account. By default it is Vertex AI's own."""


class TrainSettings(Section):
    preset: Literal["small", "large"] = "small"
    """Choose the size of the [built-in model](training.md#the-built-in-model): `small` or `large`."""

    epochs: int | None = Field(None, ge=1, le=100_000)
    """Train for this many epochs. By default the preset chooses."""

    learning_rate: float | None = Field(None, gt=0, le=1)
    """Give the peak learning rate. By default the preset chooses."""

    batch_frames: int | None = Field(None, ge=100, le=10_000_000)
    """A batch has this many frames, which are shared among the GPUs. By default the preset chooses."""

    seed: int = Field(0, ge=0, lt=2**31)
    """The seed fixes the first weights, the order of the data and its augmentation."""

    start_from: str | None = None
    """Start from this model's weights. Give a URI, or `latest` for the dataset's newest model that fits, if there is
    one.
    """

    command: Command = ()
    """Run [your own trainer](training.md#your-own-trainer) in place of the built-in model."""

    image: str | None = Field(None, pattern=r"^\w[\w./:@-]*$")
    """Run the job in this container image."""

    launcher: Literal["local", "kubernetes", "vertex"] = "local"
    """Choose [where the job runs](training.md#launchers): `local`, `kubernetes` or `vertex`."""

    gpus: int | None = Field(None, ge=0)
    """Use this many GPUs, and fail if there are fewer. 0 trains on the CPU. By default a local job uses all that there
    are, and a remote job one.
    """

    precision: Literal["auto", "float32", "mixed_float16", "mixed_bfloat16"] = "auto"
    """Choose `float32`, `mixed_float16` or `mixed_bfloat16`. `auto` is `float32` on a CPU. On a GPU it is
    `mixed_bfloat16` if the card has that type, and otherwise `mixed_float16`.
    """

    checkpoint_steps: int | None = Field(None, ge=1)
    """Checkpoints are this many steps apart. The default is a tenth of the run, from 100 to 2,000."""

    min_new_hours: float = Field(0, ge=0)
    """Skip training until this much audio was added or changed since the last model with these settings."""

    timeout_hours: float = Field(72, gt=0, le=24 * 28)
    """After this long the job is stopped, and fails."""

    connection: str | None = None
    """In Airflow, name a Kubernetes or Google Cloud connection, which needs that provider. Without one, the kubeconfig
    file, the pod's own account or Google's default credentials are used.
    """

    env: dict[_Variable, Annotated[str, Field(pattern=r"^[^\x00]*$")]] = Field({})
    """Give the trainer these [environment variables](training.md#variables-secrets-and-shared-memory). Others can read
    them.
    """

    secrets: Annotated[tuple[_Variable, ...], BeforeValidator(split_commas)] = ()
    """With the local launcher, pass on these variables of this machine, and hide their values in the log."""

    shared_memory_gb: int = Field(8, ge=1, le=4096)
    """A pod or a Docker container may use this much of `/dev/shm`, which PyTorch's loader workers need. What it uses
    counts as its memory.
    """

    kubernetes: KubernetesSettings = KubernetesSettings()
    vertex: VertexSettings = VertexSettings()

    @model_validator(mode="after")
    def _can_launch(self) -> Self:
        if self.launcher != "local" and not self.image:
            raise ValueError(f"the {self.launcher} launcher needs train.image, the container image to run")
        if self.launcher == "vertex" and not self.vertex.project:
            raise ValueError("the vertex launcher needs train.vertex.project")
        if self.secrets and self.launcher != "local":
            raise ValueError(
                "train.secrets is for the local launcher, since others can read a remote job's variables. On "
                "Kubernetes use train.kubernetes.secrets. On Vertex AI, have the trainer read Secret Manager"
            )
        return self

    @property
    def recipe(self) -> dict[str, Any]:
        """Return what decides the model, as against where and how fast it is made. Defaults are left out, so that a
        setting added in a later release makes no stored model look different."""
        names = {"preset", "epochs", "learning_rate", "batch_frames", "seed", "start_from"}
        if self.command:
            names |= {"command", "image"}
        return self.model_dump(mode="json", include=names, exclude_defaults=True)
