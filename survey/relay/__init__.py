"""The relay: a shuffler that sees who sent an entry but can't decrypt it. It forwards batches."""
