"""Save, load and apply a whole predictor."""
