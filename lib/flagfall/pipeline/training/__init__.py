"""The stages that turn a job into a run folder."""
