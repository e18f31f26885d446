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
    service_account: str | None = Field(None, pattern=_NAME)
    node_selector: dict[str, str] = Field({})
    cpu: str = Field("4", pattern=_QUANTITY)
    memory: str = Field("16Gi", pattern=_QUANTITY)
    volumes: dict[str, Annotated[str, Field(pattern="^/")]] = Field({})  # a claim's name, and where it is mounted
    secrets: Annotated[tuple[Annotated[str, Field(pattern=_NAME)], ...], BeforeValidator(split_commas)] = ()
    patience_minutes: float = Field(15, ge=0)


class VertexSettings(Section):
    project: str | None = Field(None, pattern=r"^[a-z0-9][a-z0-9.:-]*$")
    region: str = Field("us-central1", pattern=r"^[a-z]+(-[a-z]+)+\d+$")  # part of a host name
    machine_type: str | None = None
    accelerator: str = Field("NVIDIA_L4", pattern=r"^[A-Z0-9_]+$")
    service_account: str | None = None


class TrainSettings(Section):
    preset: Literal["small", "large"] = "small"
    epochs: int | None = Field(None, ge=1, le=100_000)
    learning_rate: float | None = Field(None, gt=0, le=1)
    batch_frames: int | None = Field(None, ge=100, le=10_000_000)
    seed: int = Field(0, ge=0, lt=2**31)
    start_from: str | None = None
    command: Command = ()
    image: str | None = Field(None, pattern=r"^\w[\w./:@-]*$")

    launcher: Literal["local", "kubernetes", "vertex"] = "local"
    gpus: int | None = Field(None, ge=0)
    precision: Literal["auto", "float32", "mixed_float16", "mixed_bfloat16"] = "auto"
    checkpoint_steps: int | None = Field(None, ge=1)
    min_new_hours: float = Field(0, ge=0)
    timeout_hours: float = Field(72, gt=0, le=24 * 28)
    connection: str | None = None
    env: dict[_Variable, Annotated[str, Field(pattern=r"^[^\x00]*$")]] = Field({})
    secrets: Annotated[tuple[_Variable, ...], BeforeValidator(split_commas)] = ()
    shared_memory_gb: int = Field(8, ge=1, le=4096)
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
