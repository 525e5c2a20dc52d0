"""A search on other machines: its inputs go out, its results are fetched, and the machines stop.

The client, on the user's machine, puts a job folder on the head and starts a supervisor there. The supervisor
starts Ray and the driver, and ends them, so nothing depends on the client once the job has begun. `sites` has
what differs between ssh hosts, Slurm and Ray's launcher, and `remote` is what runs on the machines.
"""
