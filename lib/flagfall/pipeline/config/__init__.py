"""A job's configuration: read, overridden and checked."""
