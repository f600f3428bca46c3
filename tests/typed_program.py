"""A user's program, which mypy checks and nothing runs. An unused `type: ignore` fails it."""

from typing import assert_type

import numpy as np

import scalable_hc as shc


def program(frame: object) -> None:
    run = shc.run(data=frame)
    assert_type(shc.cut(run, k=3), shc.Run)
    assert_type(run.model, shc.Model)
    assert_type(run.labels_path, str)
    assert_type(run.model.predict({"spend": 3.0}), int)
    assert_type(shc.explain(run, data=frame, id=7), shc.Explanation)
    assert_type(run.model.explain({"spend": 3.0}).contributions[0].contribution, float)

    estimator = shc.HierarchicalClustering(3).fit(frame)
    assert_type(estimator.transform(frame), np.ndarray)
    assert_type(estimator.labels_, np.ndarray)
    assert_type(estimator.cluster_centers_, np.ndarray)
    assert_type(estimator.oddness_, np.ndarray)
    assert_type(estimator.n_clusters_, int)

    shc.explian  # type: ignore[attr-defined]  # noqa: B018
    run.lables  # type: ignore[attr-defined]  # noqa: B018
    shc.cut(run, kk=3)  # type: ignore[call-arg]
