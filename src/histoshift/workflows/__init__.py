"""One module a job: inputs in, run folder out."""
