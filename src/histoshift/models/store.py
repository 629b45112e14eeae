"""The ``model`` folder of a run: JSON and safetensors under fixed names, with no pickle, paths or case ids."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

import safetensors

from histoshift.deep.weights import Encoder, EncoderSpec, find_encoder
from histoshift.errors import RunError
from histoshift.io.files import StrPath, file_hash, read_json, write_json
from histoshift.io.runs import is_output, read_run

DESCRIPTION = "model.json"
_WEIGHTS = "encoder.safetensors"
_SPEC = "encoder.json"


@contextmanager
def opened_model(run: StrPath) -> Iterator[Path]:
    """Yield a run's model folder. Any failure to make sense of its files becomes one clear error."""
    record, folder = read_run(run), Path(run).expanduser() / "model"
    if not any(name.startswith("model/") for name in record.get("outputs", {})):
        raise RunError(f"{run} was written by '{record.get('command')}' and has no model. Give a run of 'adapt'.")
    try:
        yield folder
    except (OSError, KeyError, TypeError, ValueError, AttributeError, safetensors.SafetensorError) as error:
        raise RunError(f"The model in {run} is damaged ({error}). Copy the whole run folder again.") from error


def save_encoder(folder: Path, encoder: Encoder) -> None:
    """Keep the weights with the model, so that it works on a machine that has nothing else."""
    write_json(folder / _SPEC, asdict(encoder.spec))
    shutil.copyfile(encoder.weights, folder / _WEIGHTS)


def load_encoder(folder: Path) -> Encoder | None:
    """The encoder in a model folder. A model fitted on features alone has none."""
    if not (folder / _SPEC).exists():
        return None
    spec = EncoderSpec(**read_json(folder / _SPEC))
    if file_hash(folder / _WEIGHTS) != spec.digest:
        raise ValueError(f"{_WEIGHTS} is not the file that was saved")
    return Encoder(spec, folder / _WEIGHTS)


def open_encoder(name: StrPath) -> Encoder:
    """What ``--encoder`` means: a run's encoder, or weights by name or folder."""
    if not is_output(Path(name).expanduser()):
        return find_encoder(str(name))
    with opened_model(name) as folder:
        encoder = load_encoder(folder)
    if encoder is None:
        raise RunError(f"{name} was fitted on features and holds no encoder. Give --encoder a name or a folder.")
    return encoder
