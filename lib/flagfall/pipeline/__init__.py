"""The job, and the stages that carry it out."""
