"""Writing the tables and the report from the records."""

from raysearch.report import render
from raysearch.state import RunState, Unfinished, unfinished
from raysearch.store.run import write_manifest, write_tables
from raysearch.tables.build import tables_and_chances


def publish(state: RunState, *, settle: bool) -> Unfinished:
    """`settle` marks the tables as current, which only the holder of the lease can know."""
    tables, chances = tables_and_chances(state)
    write_tables(state.folder, tables)
    left, manifest = unfinished(state), state.manifest
    manifest.unfinished = left.sentences()
    if settle:
        manifest.settled = True
        write_manifest(state.folder, manifest)
    frames = {name: table.to_pandas() for name, table in tables.items()}
    for name, text in render(state.spec, manifest, frames, manifest.unfinished, chances=chances).items():
        state.folder.write(name, text.encode())
    return left
