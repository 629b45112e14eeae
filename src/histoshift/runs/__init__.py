"""Run folders: the typed record, the model's files, and the migration of each older format."""
