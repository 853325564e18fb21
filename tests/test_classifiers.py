"""The ridge classifiers against scikit-learn's."""

import numpy as np
import pandas as pd
import pytest
from samples import close
from scipy import sparse
from sklearn import config_context, linear_model, metrics
from sklearn.model_selection import GroupKFold, LeaveOneOut, cross_val_predict

from lsqkit import sklearn as ours

RNG = np.random.default_rng(0)
X = RNG.standard_normal((90, 6)) * (RNG.uniform(size=(90, 6)) < 0.7)
SCORES = X @ RNG.standard_normal((6, 3)) + RNG.standard_normal((90, 3)) + [1, 0, 0]
W, ALPHAS = RNG.uniform(0.5, 2, 90), [0.1, 10.0, 100.0, 1e4]
LABELS = {
    "two": np.where(SCORES[:, 0] > 0, "yes", "no"),
    "three": SCORES.argmax(axis=1) * 10,
    "several": (SCORES > 0).astype(int),
}


@pytest.mark.parametrize("weights", [None, W], ids=["even", "weighted"])
@pytest.mark.parametrize("labels", LABELS)
@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("RidgeClassifier", {"alpha": 3.0, "class_weight": "balanced"}),
        ("RidgeClassifier", {"fit_intercept": False}),
        ("RidgeClassifierCV", {"alphas": ALPHAS, "class_weight": "balanced", "store_cv_results": True}),
        ("RidgeClassifierCV", {"alphas": ALPHAS, "cv": 3, "class_weight": "balanced"}),
        ("RidgeClassifierCV", {"alphas": ALPHAS, "cv": 3, "scoring": "f1_macro"}),
    ],
)
def test_values_and_shapes_match_scikit_learn(name, parameters, labels, weights):
    y = LABELS[labels]
    peer = getattr(linear_model, name)(**parameters).fit(X, y, weights)
    for design in X, sparse.csr_array(X):
        model = getattr(ours, name)(**parameters).fit(design, y, weights)
        for attribute in ("coef_", "intercept_", "alpha_", "best_score_", "cv_results_"):
            if hasattr(peer, attribute):
                assert np.shape(getattr(model, attribute)) == np.shape(getattr(peer, attribute))
                close(getattr(model, attribute), getattr(peer, attribute), 1e-8)
        close(model.decision_function(design), peer.decision_function(X), atol=1e-11)
        np.testing.assert_array_equal(model.predict(design), peer.predict(X), strict=True)
        np.testing.assert_array_equal(model.classes_, peer.classes_)


@pytest.mark.parametrize("labels", LABELS)
def test_a_scorer_judges_the_classes_of_rows_left_out(labels):
    y = LABELS[labels]
    left_out = (
        cross_val_predict(linear_model.RidgeClassifier(each), X, y, cv=LeaveOneOut()) for each in ALPHAS[1:3]
    )
    scores = [metrics.accuracy_score(y, each) for each in left_out]
    model = ours.RidgeClassifierCV(ALPHAS[1:3], scoring="accuracy").fit(X, y)
    close([model.alpha_, model.best_score_], [ALPHAS[1 + np.argmax(scores)], max(scores)])


def test_frames_groups_and_named_class_weights():
    frame, groups = pd.DataFrame(X, columns=list("abcdef")), np.arange(90) % 6
    parameters = {"cv": GroupKFold(3), "scoring": "roc_auc"}
    with config_context(enable_metadata_routing=True):
        model = ours.RidgeClassifierCV(ALPHAS, **parameters).fit(frame, LABELS["two"], groups=groups)
    peer = linear_model.RidgeClassifierCV(
        ALPHAS, scoring="roc_auc", cv=list(GroupKFold(3).split(X, groups=groups))
    )
    close(model.best_score_, peer.fit(X, LABELS["two"]).best_score_)
    assert model.fit_.terms[1:] == list(model.feature_names_in_) == list("abcdef")
    model, peer = (
        each.RidgeClassifier(class_weight={"no": 5}).fit(X, LABELS["two"]) for each in (ours, linear_model)
    )
    close(model.coef_, peer.coef_)
