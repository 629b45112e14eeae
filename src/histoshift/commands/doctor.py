"""``doctor``: what this machine can do."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from histoshift import options as o
from histoshift.declaration import command

if TYPE_CHECKING:
    from histoshift.results.result import Result


@command
def doctor(
    *,
    carry: Annotated[
        o.PathLike | None, o.Option("Put the default weights in this folder, for a machine with no internet.", Path)
    ] = None,
    clear_cache: Annotated[bool, o.Option("Delete the cached features and outlines.", bool)] = False,
) -> "Result":
    """Check this machine: versions, device, cache, slide formats and weights.

    Only ``carry`` may use the network.

    Returns
    -------
    Result
        Its ``table`` has one row a fact, and its ``record`` the same facts by name.

    Examples
    --------
    >>> import histoshift
    >>> "OpenSlide" in histoshift.doctor().record["slides"]
    True
    """
    import pandas as pd

    from histoshift.features.cache import cache_file, delete_cache
    from histoshift.networks.weights import carried_folder
    from histoshift.results.machine import carry_weights, machine_facts
    from histoshift.results.result import Result

    notes = [
        "With no internet: run 'histoshift doctor --carry DIR' on a machine that has it, "
        f"and copy the folders in DIR into {carried_folder()} here."
    ]
    if carry is not None:
        folder = Path(carry).expanduser()
        carry_weights(folder)
        notes.append(f"The weights are in {folder}.")
    if clear_cache:
        delete_cache()
        notes.append("The cache is cleared.")

    facts = machine_facts()
    summary = [*(f"{name:13}{value}" for name, value in facts.items()), "", *notes]
    return Result(cache_file().parent, pd.DataFrame(facts.items(), columns=["name", "value"]), summary, facts)
