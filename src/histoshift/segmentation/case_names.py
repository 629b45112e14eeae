"""Which case each image of an outlined study counts towards."""

import pandas as pd


def case_names(rows: pd.DataFrame) -> pd.Series:
    """Each row's case. An image without one is a case of its own."""
    return rows["case"].where(rows["case"] != "", rows["image"]) if "case" in rows else rows["image"]
