"""From image files to tiles, features and nuclei, through the cache."""
