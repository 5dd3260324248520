"""Finding, checking and caching labelled video."""
