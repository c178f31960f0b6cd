"""What `karush fit` chooses, whether its scores hold for new rows, and the decisions it stores."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import run
from hypothesis import given
from hypothesis import strategies as st
from problems import blobs
from scipy.special import expit
from sklearn import metrics
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.inspection import permutation_importance
from sklearn.preprocessing import QuantileTransformer, scale

import karush
from karush.cli import report, scoring
from karush.cli.fitting import choosing
from karush.cli.splits import Dated, Shuffled


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def fit(frame, flags="--target y"):
    """The model, and what was printed, with the choices by name."""
    frame.to_csv("t.csv", index=False)
    summary = json.loads(run(f"fit t.csv --json --folds 2 {flags}").stdout)
    choices = {choice["name"]: choice["value"] for choice in summary["choices"]}
    return karush.load("model.karush"), summary | {"chose": choices}


def predicted(frame, flags=""):
    frame.to_csv("new.csv", index=False)
    return pd.read_csv(io.StringIO(run(f"predict model.karush new.csv {flags}").stdout))


def explained(flags):
    return json.loads(run(f"explain model.karush {flags} --json").stdout)


def assert_every_route_agrees(model, new, **inputs):
    """Python, the command and ONNX predict alike, and the training file certifies the model."""
    run("certify model.karush t.csv")
    expected, proto = model.predict(new), karush.to_onnx(model)
    session = pytest.importorskip("onnxruntime").InferenceSession(proto.SerializeToString())
    outputs = session.run(None, {n: new[n].to_numpy() for n in model.feature_names_in_} | inputs)
    same = pytest.approx(expected.tolist()) if model.kind == "regression" else expected.tolist()
    assert outputs[0].tolist() == same
    assert model.predict(new.to_dict("records")).tolist() == expected.tolist()
    if model.calibrated:
        np.testing.assert_allclose(outputs[1], model.predict_proba(new), atol=1e-9)
    if model.kind != "one-class":
        assert predicted(new).y.tolist() == same


def normal(seed, n, d):
    rng = np.random.default_rng(seed)
    return rng, pd.DataFrame(rng.normal(size=(n, d)), columns=list("abcdefghij")[:d])


def rare_events(seed, n):
    """A tenth of the rows are frauds, and their true probability."""
    rng, frame = normal(seed, n, 3)
    chances = expit(2 * frame.a + frame.b - 3.5)
    return frame.assign(y=np.where(rng.random(n) < chances, "fraud", "honest")), chances


def test_a_tie_goes_to_the_linear_model_and_its_probabilities_are_true():
    (model, summary), (new, chances) = fit(rare_events(0, 1500)[0]), rare_events(1, 500)
    assert (summary["estimator"], summary["chose"]["metric"]) == ("LinearSVC", "AUC")
    assert summary["chose"]["positive class"] == "fraud"
    assert np.abs(model.predict_proba(new)[:, 0] - chances).mean() < 0.025
    assert_every_route_agrees(model, new)


def test_idle_columns_are_weighed_down_and_found_idle():
    def table(seed):
        _, frame = normal(seed, 400, 10)
        return frame.assign(y=frame.a * frame.b > 0)

    (model, summary), new = fit(table(0)), table(1)
    assert summary["chose"]["column weights"] == "by slope"
    plain = fit(table(0), "--target y --kernel rbf --no-weigh-columns -o plain")[1]
    assert plain["held_out"]["results"]["this SVM"]["accuracy"] < 0.85 < model.score(new, new.y)
    assert_every_route_agrees(model, new)
    truth = permutation_importance(model, new, new.y, scoring="roc_auc", random_state=0)
    found = {each["column"]: each["AUC lost"] for each in explained("new.csv")["importance"]}
    assert [found[name] for name in "abcdefghij"] == pytest.approx(
        truth.importances_mean[:10], abs=0.05
    )
    new.drop(columns="y").to_csv("new.csv")
    assert {each["column"] for each in explained("new.csv")["importance"][:2]} == {"a", "b"}


def test_a_power_law_gets_logarithms():
    def table(seed):
        rng, frame = normal(seed, 300, 2)
        return np.exp(frame.assign(y=frame.a - frame.b / 2 + rng.normal(0, 0.03, 300)))

    (model, summary), new = fit(table(0)), table(1)
    assert (summary["chose"]["target"], summary["chose"]["scaling"]) == ("logarithm", "log")
    assert metrics.mean_absolute_percentage_error(new.y, model.predict(new)) < 0.05
    new.loc[:2, "a"] = [1e50, -3, np.nan]
    with pytest.warns(UserWarning, match="far outside"):
        assert model.predict(new).max() < 2 * table(0).y.max()
    with pytest.warns(UserWarning, match="far outside"):
        assert_every_route_agrees(model, new)


@pytest.mark.parametrize("flags", ["--scaling quantile", "--scaling common", "--kernel chi2"])
def test_scalings_are_what_they_say(flags):
    rng, frame = normal(0, 200, 3)
    frame = frame.assign(b=rng.poisson(1, 200) * 1.0, c=frame.c * 1e-3, y=frame.a > 0)
    X, (model, _) = frame[list("abc")], fit(frame, f"--target y -C 1 --gamma 1 {flags}")
    expected = {
        "quantile": scale(QuantileTransformer(n_quantiles=33).fit_transform(X)),
        "common": (X - X.mean()) / np.sqrt(X.var(ddof=0).mean()),
        "chi2": (X - X.min()) / (X.max() - X.min()),
    }
    np.testing.assert_allclose(model.transform(X), expected[flags.split()[1]], atol=1e-9)
    assert_every_route_agrees(model, frame.assign(a=1.3 * frame.a))


def reviews(seed, n=300):
    rng = np.random.default_rng(seed)
    y, filler = rng.integers(3, size=n), [f"word{letter}" for letter in "abcdefghijklmnop"]
    signs = np.array([["Good", "fine!"], ["BAD", "(poor)"], ["McMeh", "süß…"]])
    texts = [" ".join([*rng.choice(filler, 6), rng.choice(signs[k])]) for k in y]
    return pd.DataFrame({"note": texts, "x": rng.normal(size=n), "y": y})


@pytest.mark.parametrize("flags", ["", "--kernel rbf --text note -C 9 --gamma 0.3"])
def test_text_becomes_tf_idf(flags):
    (model, summary), new = fit(reviews(0), f"--target y {flags}"), reviews(1)
    assert model.score(new, new.y) > 0.95
    assert summary["estimator"] == ("SVC" if flags else "LinearSVC")
    if flags:
        expected = TfidfVectorizer(sublinear_tf=True).fit(reviews(0).note).transform(new.note)
        np.testing.assert_allclose(model.transform(new)[:, :-1].toarray(), expected.toarray())
    new.loc[:2, "note"] = ["", "?!", "unheard\tof GOOD,good\nbad"]
    assert_every_route_agrees(model, new)
    run("report model.karush new.csv")


def customers(seed, name):
    """Rows resemble their customer's others, and the label is the customer's, drawn at random."""
    rng, frame = normal(seed, 60, 5)
    frame = frame.assign(**{name: [f"C{n}" for n in range(60)]}, y=rng.integers(2, size=60))
    frame = frame.loc[rng.permutation(np.repeat(frame.index, 8))]
    frame[list("abcde")] += rng.normal(0, 0.05, (480, 5))
    return frame


@pytest.mark.parametrize(
    ("name", "flags"), [("customer_id", "--drop customer_id"), ("who", ""), ("g", "--group G")]
)
def test_the_score_is_for_new_customers(name, flags):
    model, summary = fit(customers(0, name), f"--target y -C 9 --gamma 1 {flags}")
    assert summary["chose"]["split"] == f"new {name}"
    low, high = summary["held_out"]["intervals"]["accuracy"]
    assert low < 0.5 < high < 0.95
    # Calibrated on rows of known customers, it would be sure of them.
    assert model.predict_proba(customers(0, name)).max() < 0.9


def split_of(frame, flags=""):
    return fit(frame, f"--target y -C 1 --gamma 1 --no-calibrate {flags}")[1]["chose"]["split"]


def test_groups_are_known_by_their_rows_whatever_their_names():
    frame = customers(0, "g")
    number = frame.g.str[1:].astype(int)
    noisy = frame.assign(y=normal(1, 480, 1)[1].a.to_numpy())
    assert split_of(noisy.assign(g=1007 + 37 * number)) == "new g"
    assert split_of(noisy[number < 15]) == "new g"
    days = pd.date_range("2021-01-01", periods=480)
    assert split_of(frame.assign(on=days)) == "later on and new g"
    assert split_of(noisy.assign(on=days)) == "later on"


def test_a_quantity_that_the_other_columns_follow_is_no_group():
    rng, frame = normal(0, 480, 4)
    size = rng.integers(60, size=480)
    assert split_of(frame.add(size, axis=0).assign(size=size, y=frame.a)) == "at random"


def test_scores_of_few_groups_say_so():
    frame = customers(0, "g")
    summary = fit(frame[frame.g.str[1:].astype(int) < 18], "--target y -C 1 --gamma 1 --group g")[1]
    low, high = summary["held_out"]["intervals"]["AUC"]
    assert low < 0.5 < high
    assert "only 3 groups" in " ".join(summary["notes"])


def test_shuffle_scores_known_customers():
    _, summary = fit(customers(0, "customer_id"), "--target y -C 9 --gamma 1 --shuffle")
    assert summary["held_out"]["results"]["this SVM"]["accuracy"] > 0.95


def sales(form):
    days, rng = pd.date_range("2021-01-01", periods=800), np.random.default_rng(0)
    level = np.cumsum(rng.normal(0, 0.4, 800))
    y = level + 5 * (days.day_of_week > 4) + rng.normal(0, 0.3, 800)
    return pd.DataFrame({"day": days.strftime(form), "y": y}), days


@pytest.mark.parametrize(("form", "step"), [("%Y-%m-%d", 1), ("%d.%m.%Y", -1)])
def test_the_score_is_for_later_days(form, step):
    (frame, days), flags = sales(form), "--target y -C 9 --gamma 0.5"
    early = fit(frame[:640], f"{flags} --holdout 0")[0]
    shuffled = fit(frame, f"{flags} --shuffle")[1]["held_out"]["results"]["this SVM"]["R²"]
    model, summary = fit(frame[::step], flags)
    printed, later = summary["held_out"]["results"]["this SVM"]["R²"], frame[640:]
    assert printed == pytest.approx(early.score(later, later.y), abs=0.02)
    assert printed < shuffled - 0.2
    typed = model.predict(frame.assign(day=days))
    assert typed.tolist() == model.predict(frame).tolist()
    assert typed[days.day_of_week > 4].mean() - typed[days.day_of_week < 5].mean() > 4.5
    seconds = (days - pd.Timestamp(0)).total_seconds().to_numpy(copy=True)
    frame.loc[0, "day"], seconds[0] = None, np.nan
    assert_every_route_agrees(model, frame.assign(other=1), day=seconds)
    with pytest.raises(ValueError, match="holds dates in the format"):
        model.predict([{"day": "soon"}])


DAYS = pd.date_range("2021-01-04", periods=400)
MONTHS = pd.date_range("2001-01-01", periods=200, freq="MS").repeat(2)
CLOCK = np.tile([f"{n // 2:02}:{n % 2 * 30:02}" for n in range(40)], 10)
TIMES = {
    "calendar": {"day": DAYS.day, "month": DAYS.month, "year": DAYS.year},
    "month names": {"Month": MONTHS.strftime("%b"), "yr": MONTHS.year},
    "no year": {"day_of_year": DAYS.day_of_year},
    "day of the month": {"day": DAYS.day},
    "digits": {"sold": DAYS.strftime("%Y%m%d").astype(int)},
    "Unix": {"seen": 1_600_000_000 + np.arange(400) ** 2},
    "few dates": {"on": MONTHS[:20:2].repeat(40)},
    "hours": {"at": CLOCK, "on": DAYS[:10].repeat(40)},
    "hours of few days": {"at": CLOCK, "on": DAYS[:5].repeat(80)},
    "short panel": {"land": np.repeat(range(40), 10) % 7, "year": np.tile(range(2001, 2011), 40)},
    "shops": {"shop": np.repeat(["A", "B"], 200), "week": np.tile(np.arange(200), 2)},
}


@pytest.mark.parametrize("case", TIMES)
def test_the_latest_rows_are_held_out_however_time_is_written(case):
    frame = normal(0, 400, 1)[1].assign(**TIMES[case])
    cycle = {"shops": 200, "short panel": 10}.get(case, 400)
    late = frame.index % cycle >= 0.8 * cycle
    frame["y"] = np.where(late, "late", np.where(frame.a > 0, "up", "down"))
    summary = fit(frame, "--target y -C 1 --gamma 1 --no-calibrate")[1]
    assert summary["held_out"]["rows"] == 80
    assert summary["held_out"]["results"]["this SVM"]["accuracy"] == 0
    assert "only held-out rows have 'late'" in " ".join(summary["notes"])


@pytest.mark.parametrize(
    ("every", "form"),
    [("D", "%Y%m%d"), ("W", "%G-W%V"), ("M", "%Y%m"), ("M", "%b %Y"), ("Q", "Q%q %Y")],
)
def test_a_period_stands_for_its_first_day(every, form):
    periods = pd.period_range("2019-01-07", periods=60, freq=every)
    frame = pd.DataFrame({"p": periods.start_time.strftime(form), "y": np.arange(60) / 7})
    frame = frame.assign(p=periods.strftime(form)) if every == "Q" else frame
    model, summary = fit(frame, "--target y -C 1 --gamma 1")
    assert summary["chose"]["split"] == "later p"
    seconds = (periods.start_time - pd.Timestamp(0)).total_seconds().to_numpy(copy=True)
    frame.loc[0, "p"], seconds[0] = None, np.nan
    frame.assign(other=1).to_csv("new.csv", index=False)
    assert_every_route_agrees(model, pd.read_csv("new.csv"), p=seconds)


def test_dates_in_no_order_count_if_the_target_drifts_with_them():
    frame = sales("%Y-%m-%d")[0].sample(frac=1, random_state=0)
    assert split_of(frame) == "later day"
    assert split_of(frame.assign(y=frame.y.sort_index().to_numpy())) == "at random"
    assert split_of(frame.rename(columns={"day": "born"})) == "at random"


def test_a_target_that_stops_at_zero_is_never_predicted_below_it():
    frame = normal(0, 200, 2)[1].assign(y=lambda frame: frame.a.clip(0))
    model, _ = fit(frame, "--target y -C 1 --kernel linear")
    assert model.predict(frame).min() == 0
    assert_every_route_agrees(model, frame)
    assert "Give --metric mae" in run("fit t.csv --target y --metric mape", 2).stderr


def test_scores_that_the_rows_cannot_give_are_left_out():
    frame = normal(0, 200, 2)[1]
    flags = "--target y -C 1 --gamma 1 --threshold 0.99"
    summary = fit(frame.assign(y=frame.index < 2), flags)[1]
    assert set(summary["held_out"]["results"]["this SVM"]) == {"accuracy", "log loss"}
    assert "no held-out row has 'True'" in " ".join(summary["notes"])
    held_out = fit(frame.assign(y=frame.index < 25), flags)[1]["held_out"]
    assert "precision" not in held_out["results"]["this SVM"]
    assert held_out["intervals"]["recall"][1] > 0.4  # none of about 5 was found


def test_certify_leaves_out_the_remarks_that_fit_did():
    frame = normal(0, 30, 1)[1].assign(b=range(30), c=range(30), y=["up", "down"] * 15)
    remark = pd.DataFrame([{"a": 1, "b": "kg", "c": "cm", "y": "label"}])
    summary = fit(pd.concat([remark, frame]), "--target y -C 1 --gamma 1 --drop b --drop c")[1]
    assert summary["rows"] == 30
    run("certify model.karush t.csv")


def test_dates_that_may_be_either_month_are_not_guessed():
    months = pd.date_range("2001-01-01", periods=60, freq="MS")
    frame = normal(0, 60, 1)[1].assign(when=months.strftime("%d/%m/%Y"), y=np.arange(60) / 7)
    assert "%d/%m/%Y or %m/%d/%Y" in fit(frame, "--target y -C 1 --gamma 1")[1]["set_aside"]["when"]
    assert "--date-format" in run("fit t.csv --target y --time when", 2).stderr
    summary = fit(frame, "--target y -C 1 --gamma 1 --date-format %d/%m/%Y")[1]
    assert (summary["columns"][1]["cycles"], summary["chose"]["split"]) == (["year"], "later when")


@pytest.mark.parametrize(
    "flags", ["--kernel linear", "--kernel rbf --balanced", "--metric log-loss"]
)
def test_a_class_that_only_the_later_rows_have(flags):
    frame = normal(0, 120, 1)[1].assign(t=np.arange(120.0) ** 2)
    frame["y"] = np.where(frame.index >= 110, "new", np.where(frame.a > 0, "up", "down"))
    model, summary = fit(frame, f"--target y --time t {flags}")
    assert summary["held_out"]["results"]["this SVM"]["accuracy"] <= 14 / 24
    assert model.classes_.tolist() == ["down", "new", "up"]
    assert_every_route_agrees(model, frame)


@given(st.integers(0, 999), st.booleans(), st.booleans())
def test_no_split_crosses_a_group_or_looks_ahead(seed, grouped, timed):
    rng = np.random.default_rng(seed)
    groups = np.unique(rng.integers(rng.integers(5, 99), size=200), return_inverse=True)[1]
    times, y = rng.integers(rng.integers(2, 99), size=200) * 1.0, rng.integers(2, size=200)
    groups = groups if grouped else np.arange(200)
    order = (
        Dated.of(times, groups if grouped else None, y, 0) if timed else Shuffled.of(groups, y, 0)
    )
    kept, held = order.split(0.2)
    sample = order.among(kept).sample(100)
    rows = kept[sample.order]
    folds = [(rows[train], rows[test]) for train, test in sample.folds(len(rows), 3, 0)]
    assert len(order.units(held)) == len(held) > 0
    for train, test in [(kept, held), *folds]:
        assert not set(groups[train]) & set(groups[test])
        assert not timed or times[train].max(initial=-1) < times[test].min()


@pytest.mark.parametrize("key", ["accuracy", "mae"])
def test_intervals_cover_the_truth_though_rows_come_in_groups(key):
    def guess(rng, n):
        truth = np.repeat(rng.integers(2, size=n), 4)
        values = 2 * truth - 1 + np.repeat(rng.normal(0, 1.5, n), 4)
        if key == "mae":
            return scoring.Guess(truth, values)
        return scoring.Guess(truth, 1 * (values > 0), np.c_[-values, values], None, 1)

    rng, metric = np.random.default_rng(0), scoring.METRICS[key]
    truth, samples = metric(guess(rng, 10**5)), [guess(rng, 80) for _ in range(30)]
    ends = np.array([scoring.interval(metric, g, np.arange(320) // 4, metric(g)) for g in samples])
    assert np.mean((ends[:, 0] < truth) & (truth < ends[:, 1])) >= 0.85
    assert np.mean(ends[:, 1] - ends[:, 0]) < {"accuracy": 0.25, "mae": 0.55}[key]  # 5.2 errors


@pytest.mark.parametrize("flag", ["--threshold 0.2", "--precision 0.7", "--recall 0.9"])
def test_a_threshold_is_stored_and_does_what_was_asked(flag):
    model, summary = fit(rare_events(0, 4000)[0], f"--target y -C 1 --gamma 0.05 {flag}")
    new, (name, wanted) = rare_events(1, 4000)[0], flag[2:].split()
    written = predicted(new, "--proba --scores")
    assert (written.y == "fraud").equals(written["P(fraud)"] >= model.threshold)
    np.testing.assert_allclose(written["score(honest)"], model.decision_function(new))
    found = {"threshold": model.threshold}
    for each in "precision", "recall":
        found[each] = getattr(metrics, f"{each}_score")(new.y, written.y, pos_label="fraud")
    assert -0.03 < found[name] - float(wanted) < 0.1
    (line,) = (line for line in summary["trade_off"] if line["threshold"] == model.threshold)
    assert line["recall"] == summary["held_out"]["results"]["this SVM"]["recall"]
    assert_every_route_agrees(model, new[:300])


def test_scikit_learns_scorers_take_the_model():
    frame = rare_events(0, 300)[0]
    model, truth = fit(frame, "--target y -C 1 --gamma 0.1")[0], frame.y == "honest"
    expected = {
        "roc_auc": metrics.roc_auc_score(truth, model.decision_function(frame)),
        "neg_log_loss": -metrics.log_loss(truth, model.predict_proba(frame)[:, 1]),
        "accuracy": np.mean(model.predict(frame) == frame.y),
    }
    found = {name: metrics.get_scorer(name)(model, frame, frame.y) for name in expected}
    assert found == pytest.approx(expected)
    with pytest.raises(TypeError, match="cannot be fitted again"):
        model.fit(frame, frame.y)


def test_anomalies_are_ranked_with_no_target():
    frame = normal(0, 500, 3)[1].assign(id=range(500), kind=["p", "q"] * 250)
    frame.loc[odd := [7, 123, 300, 301, 499], ["a", "b", "c"]] = 4 * np.eye(5, 3) - 3.5
    model, summary = fit(frame, "--task anomaly")
    assert sorted(each["data row"] - 1 for each in summary["strangest"][:5]) == odd
    written = predicted(frame, "--keep id")
    assert written.id[written.anomaly].tolist() == np.flatnonzero(model.predict(frame) < 0).tolist()
    assert written.nlargest(5, "anomaly score").id.sort_values().tolist() == odd
    assert written.anomaly.sum() == 5
    assert_every_route_agrees(model, frame)
    assert {each["column"] for each in explained("t.csv --row 8")["effects"][:2]} == {"b", "c"}
    run("report model.karush t.csv")
    ends = pd.DataFrame([{"id": 500}, frame[list("abc")].sum().to_dict()])
    assert fit(pd.concat([frame, ends]), "--task anomaly")[1]["strangest"] == summary["strangest"]
    run("certify model.karush t.csv")


@pytest.mark.parametrize("kernel", ["rbf --gamma 0.5", "linear"])
def test_a_rows_explanation_has_the_largest_terms_of_its_decision_value(kernel):
    frame = normal(0, 90, 2)[1]
    frame["y"] = np.array(["p", "q", "r"])[np.digitize(frame.a, [-0.5, 0.5])]
    frame.loc[:4, "y"] = None  # so that data rows and training rows are numbered differently
    model = fit(frame, f"--target y -C 1 --kernel {kernel}")[0]
    (new := pd.DataFrame({"a": [0.0, 1.0, -1.0], "b": 0.0})).to_csv("new.csv")
    found = explained("new.csv --row 2 --training t.csv")
    assert (found["row"]["predicted y"], found["effects"][0]["column"]) == ("r", "a")
    X, x, svm = model.transform(frame), model.transform(new)[1], model.estimator.model
    K = X @ x if kernel == "linear" else np.exp(-0.5 * np.square(X - x).sum(axis=1))
    reference = karush.LinearSVC() if kernel == "linear" else karush.SVC(gamma=0.5)
    reference.fit(X[5:], frame.y[5:])
    assert len(svm.support) == pytest.approx(len(reference.support_), abs=2)
    for each in found["neighbours"]:
        row = each["training row"] - 1
        assert (each["class"], each["similarity"]) == (frame.y[row], pytest.approx(K[row]))
        if kernel != "linear":  # the largest terms are of rows at the bound C = 1
            assert each["term"] == pytest.approx(K[row] * (1 if frame.y[row] == "r" else -1))
    assert len(found["neighbours"]) == 10
    assert ("--training" in str(explained("new.csv --row 2")["notes"])) == (kernel == "linear")


def test_many_rows_get_a_limit_on_the_vectors(monkeypatch):
    monkeypatch.setattr(choosing, "_EXACT_WORK", 1e5)
    monkeypatch.setattr(choosing, "_VECTORS", (30, 30))
    frame, flags = rare_events(0, 2000)[0], "--target y -C 1 --gamma 1"
    model, summary = fit(frame, flags)
    assert (summary["chose"]["support vectors"], summary["support_vectors"]) == ("at most 30", 30)
    assert model.certificate_.restricted
    assert_every_route_agrees(model, frame[:100])
    assert not fit(frame, f"{flags} --exact")[0].certificate_.restricted


@pytest.mark.parametrize(("distance", "limited"), [(0.5, True), (12, False)])
def test_an_untuned_fit_is_limited_only_if_its_support_vectors_are_many(
    monkeypatch, distance, limited
):
    monkeypatch.setattr(choosing, "_EXACT_WORK", 2000 * 500)
    monkeypatch.setattr(choosing, "_VECTORS", (30, 30))
    y = np.arange(2000) % 2
    X = np.random.default_rng(0).normal(size=(2000, 2)) + distance * y[:, None]
    frame = pd.DataFrame(X, columns=["a", "b"]).assign(y=y)
    assert (len(karush.SVC(gamma=1).fit(scale(X), y).support_) > 500) == limited
    assert fit(frame, "--target y -C 1 --gamma 1")[0].certificate_.restricted == limited


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--target y --precision 0.9 --recall 0.9", "Give only one of --precision and --recall"),
        ("--target y --threshold 0 --no-calibrate", "--threshold needs probabilities"),
        ("--target a --recall 0.5", "--recall is for a target of two classes"),
        ("--target y --positive maybe", "--positive must be 'fraud' or 'honest'"),
        ("--target y --metric r2", "--metric must be one of 'accuracy'"),
        ("--target a --log-target", "'a' has negative values"),
        ("--target y --task anomaly", "Give that column to --drop"),
        ("--target y --contamination 0.1", "is for --task anomaly"),
        ("--target y --device tpu", "device must be None, 'cuda'"),
        ("--target y --group y", "'y' is the target"),
        ("--target a --time y", "has neither numbers nor known dates"),
        ("--target y --drop a --drop b --precision 0.99", "No threshold gives a precision"),
    ],
)
def test_mistakes(flags, message):
    rare_events(0, 200)[0].to_csv("t.csv", index=False)
    assert message in run(f"fit t.csv -C 1 --gamma 1 {flags}", 2).stderr
    assert not Path("model.karush").exists()


def test_new_rows_with_an_empty_target_column_are_explained():
    X = np.random.default_rng(0).normal(size=(90, 2))
    frame = pd.DataFrame(X, columns=["a", "b"]).assign(y=np.digitize(X[:, 0], [-0.5, 0.5]))
    fit(frame, "--target y --kernel linear --C 1")
    frame.assign(y="").to_csv("new.csv", index=False)
    first, second = explained("new.csv")["importance"]
    assert first["column"] == "a"
    assert first["mean change of the score"] > 3 * second["mean change of the score"]
    printed = run("inspect model.karush").stdout
    assert "the worst of 3 classes" in printed
    assert "the gap alone decides" in printed


def test_a_linear_model_of_wide_rows_is_first_tried_at_a_small_C():
    X = np.random.default_rng(0).normal(size=(60, 200))
    frame = pd.DataFrame(X).add_prefix("x").assign(y=X[:, 0] > 0)
    flags = "--target y --kernel linear --scaling standard --no-weigh-columns --holdout 0"
    assert fit(frame, flags)[1]["tuning"]["tried"][0]["C"] == 1 / 32


@pytest.mark.parametrize("kind", [karush.SVC, karush.LinearSVC])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_reports_margins_are_below_one_just_for_support_vectors(kind, n_classes):
    X, y = blobs(0, 90, classes=n_classes)
    model = kind(tol=1e-8).fit(X, y)
    margins = report._margins(model._model, X, y)
    assert np.flatnonzero(margins < 1 + 1e-5).tolist() == sorted(model.support_)
