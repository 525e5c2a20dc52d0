"""What the client asks of a machine. An answer is a line of JSON, and a refusal goes to standard error."""

import json
import socket
import sys
import time
from dataclasses import asdict

from raysearch.cluster.launch.remote import node
from raysearch.cluster.launch.remote.job import Job
from raysearch.cluster.launch.remote.processes import await_unlocked, remote_command, start_detached
from raysearch.cluster.launch.remote.supervisor import supervise
from raysearch.cluster.scratch import make_scratch

LEAVE_SECONDS = 90


def start(job: Job) -> object:
    """Returns the ticket, or None if the job has ended already."""
    supervisor = start_detached(remote_command("supervise", job.folder), job.log)
    while supervisor.poll() is None and not job.outcome.exists():
        if job.ticket.exists():
            return json.loads(job.ticket.read_bytes())
        time.sleep(0.1)
    return None


def join(ticket: node.Ticket) -> None:
    try:
        node.knock(ticket.address)
    except OSError as error:
        sys.exit(
            f"{socket.gethostname()} cannot reach the head at {ticket.address} ({error}). "
            "The hosts must reach each other on every port: check their firewalls."
        )
    if not await_unlocked(node.node_lock(ticket.launch_id), 5):
        sys.exit(f"{socket.gethostname()} takes part already. Name each machine once.")
    log = make_scratch(ticket.launch_id) / "log"
    node.address_file(ticket.launch_id).unlink(missing_ok=True)
    worker = start_detached(remote_command("work"), log, json.dumps(asdict(ticket)).encode())
    with log.open(errors="replace") as output:  # The worker deletes it as it ends.
        if not node.await_address(ticket.launch_id, worker):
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
            join(node.Ticket(**json.load(sys.stdin)))
        case "work":
            sys.exit(node.work(node.Ticket(**json.load(sys.stdin))))
        case "leave":
            await_unlocked(node.node_lock(argument), LEAVE_SECONDS)


if __name__ == "__main__":
    main(*sys.argv[1:])
