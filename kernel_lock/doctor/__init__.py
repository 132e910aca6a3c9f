"""Finding what would stop a job, in an environment or in its sources, without the network."""
