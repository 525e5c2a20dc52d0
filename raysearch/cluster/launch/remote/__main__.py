"""What the client asks of a machine. An answer is a line of JSON, and a refusal goes to standard error."""

import json
import os
import socket
import sys
import time
from dataclasses import asdict

from raysearch.cluster.launch.remote import node
from raysearch.cluster.launch.remote.job import Job
from raysearch.cluster.launch.remote.processes import await_unlocked, remote_command, start_detached
from raysearch.cluster.launch.remote.supervisor import supervise
from raysearch.cluster.scratch import make_scratch


def start(job: Job) -> object:
    """Returns the connection, or None if the job has ended already."""
    supervisor = start_detached(remote_command("supervise", job.folder), job.log)
    while supervisor.poll() is None and not job.outcome.exists():
        if job.connection.exists():
            return json.loads(job.connection.read_bytes())
        time.sleep(0.1)
    return None


def join(connection: node.Connection) -> None:
    """Start a worker that outlives this command, and return once it is a part of the job's Ray."""
    try:
        node.check_listening(connection.address)
    except OSError as error:
        sys.exit(
            f"{socket.gethostname()} cannot reach the head at {connection.address} ({error}). "
            "The hosts must reach each other on every port: check their firewalls."
        )
    if not await_unlocked(node.node_lock(connection.launch_id), 5):
        sys.exit(f"{socket.gethostname()} takes part already. Name each machine once.")
    log = make_scratch(connection.launch_id) / "log"
    node.address_file(connection.launch_id).unlink(missing_ok=True)
    worker = start_detached(remote_command("work"), log, json.dumps(asdict(connection)).encode())
    with log.open(errors="replace") as output:  # The worker deletes it as it ends.
        if not node.await_address(connection.launch_id, worker):
            worker.terminate()
            sys.exit(f"Ray did not start: {output.read()[-1500:]}")


def main(verb: str, argument: str = "") -> None:
    job = Job(argument)
    match verb:
        case "start":
            print(json.dumps(start(job)))
        case "supervise":
            supervise(job)
        case "drive":
            from raysearch.cluster.launch.remote.driver import drive

            drive(job)
        case "follow":
            for update in job.updates(lambda: job.is_running):
                print(json.dumps(update), flush=True)
        case "summary":
            print(json.dumps(job.summary()))
        case "stop":
            job.stop_request.touch()
        case "join":
            join(node.Connection(**json.load(sys.stdin)))
        case "work":
            sys.exit(node.work(node.Connection(**json.load(sys.stdin))))
        case "work-unless-on":
            connection = node.Connection(**json.load(sys.stdin))
            if os.environ["SLURMD_NODENAME"] != argument:
                sys.exit(node.work(connection))
        case "leave":
            node.leave(argument)


if __name__ == "__main__":
    main(*sys.argv[1:])
