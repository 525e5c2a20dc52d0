"""Writing the tables and the report from the records."""

from raysearch.report import render
from raysearch.store.run import write_manifest, write_tables
from raysearch.tables import Ledger, build_tables
from raysearch.tables.progress import unfinished


def publish(ledger: Ledger, *, settle: bool) -> None:
    """`settle` marks the tables as current, which only the holder of the lease can know."""
    tables = build_tables(ledger)
    write_tables(ledger.folder, tables)
    ledger.manifest.unfinished = unfinished(ledger)
    if settle:
        ledger.manifest.settled = True
        write_manifest(ledger.folder, ledger.manifest)
    frames = {name: table.to_pandas() for name, table in tables.items()}
    for name, text in render(ledger.spec, ledger.manifest, frames, ledger.manifest.unfinished).items():
        ledger.folder.write(name, text.encode())
