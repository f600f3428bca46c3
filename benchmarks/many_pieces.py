"""What reaches the client of a cluster as the pieces grow in number.

    python -m benchmarks.many_pieces TABLE STORE ADDRESS

Each shard is made a piece, however small, so that 20,000 pieces need no ten billion rows.
"""

import json
import pickle
import sys
from collections import Counter

import scalable_hc as shc
from scalable_hc.engine.dask_pass import DaskPass
from scalable_hc.tables import source


def main(table, store, address):
    source._MOST_PIECE_ROWS = 1
    fetch, fetched_bytes = DaskPass.fetch, Counter()

    def counting_fetch(this, futures):
        results = fetch(this, futures)
        fetched_bytes[this.id.partition("-")[0]] += len(pickle.dumps(results))
        return results

    DaskPass.fetch = counting_fetch
    settings = {"input.path": table, "output.path": store, "engine.scheduler": address}
    summary = shc.run(None, settings | {"cut.k": 12, "features.exclude": "truth"}).summary
    print(json.dumps({"pieces": summary["input"]["pieces"], "fetched": fetched_bytes}))


if __name__ == "__main__":
    main(*sys.argv[1:])
