"""The ``model`` folder of a run: JSON and safetensors under fixed names, with no pickle, paths or case ids."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import safetensors

from histoshift.errors import RunError
from histoshift.io.files import StrPath, file_hash
from histoshift.runs.loading import inside, load_record

DESCRIPTION = "model.json"


@contextmanager
def opened_model(run: StrPath, description: str = DESCRIPTION, maker: str = "adapt") -> Iterator[Path]:
    """Yield a run's model folder. Any failure to make sense of its files becomes one clear error."""
    record = load_record(run)
    folder = Path(run).expanduser() / "model"
    if f"model/{description}" not in record.outputs:
        raise RunError(f"{run} was written by '{record.command}' and has no such model. Give a run of '{maker}'.")
    try:
        for path in folder.iterdir():
            inside(folder.parent, f"model/{path.name}")
        for name, digest in record.outputs.items():
            if name.startswith("model/") and file_hash(inside(folder.parent, name)) != digest:
                raise ValueError(f"{name} is not the file that was saved")
        yield folder
    except (
        OSError,
        KeyError,
        TypeError,
        ValueError,
        AttributeError,
        RuntimeError,
        safetensors.SafetensorError,
    ) as error:
        raise RunError(f"The model in {run} is damaged ({error}). Copy the whole run folder again.") from error
