"""Reading a source to the end, as the engine would."""

import pickle

from bigreg.sources import open_source, serial_map


def partitions(data, columns=None):
    source = open_source(data)
    return list(source.partitions(source.column_names() if columns is None else columns, serial_map))


def batches(data, columns=None, max_rows=8192):
    sent = [pickle.loads(pickle.dumps(partition)) for partition in partitions(data, columns)]
    return [batch for partition in sent for batch in partition.batches(max_rows)]


def read(data, columns=None):
    """The columns as lists."""
    found = {}
    for batch in batches(data, columns):
        for name, values in batch.table.to_pydict().items():
            found.setdefault(name, []).extend(values)
    return found


def written(folder, content, name="d.csv"):
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path
