"""phasediv-batch: `phasediv solve` on many files, through Dask. docs/batch.md is the manual; nothing here is public."""
