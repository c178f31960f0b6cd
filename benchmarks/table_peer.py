"""What one would write with pandas and scikit-learn in place of each `karush` command.

Run as `python table_peer.py COMMAND MODEL [DATA]`. Each command imports only what it needs.
"""

import sys

import joblib


def read(path: str) -> tuple:
    if path.endswith(".csv"):
        import pandas as pd

        frame = pd.read_csv(path)
        return frame, frame.pop("label")
    from sklearn.datasets import load_svmlight_file

    X, y = load_svmlight_file(path, n_features=5000)
    X.indices, X.indptr = X.indices.astype("int32"), X.indptr.astype("int32")
    return X, y


def fit(model: str, data: str, tuned: bool = False) -> None:
    from sklearn.impute import SimpleImputer
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import MaxAbsScaler, StandardScaler
    from sklearn.svm import SVC

    X, y = read(data)
    dense = data.endswith(".csv")
    steps = [SimpleImputer(strategy="median"), StandardScaler()] if dense else [MaxAbsScaler()]
    pipeline = make_pipeline(*steps, SVC(gamma=1 / min(X.shape[1], 50)))
    if tuned:
        from sklearn.model_selection import GridSearchCV, train_test_split

        X_fit, X_held, y_fit, y_held = train_test_split(X, y, test_size=0.2, random_state=0)
        gammas = [pipeline[-1].gamma * factor for factor in (1 / 4, 1, 4)]
        grid = {"svc__C": [0.5, 2, 8], "svc__gamma": gammas}
        search = GridSearchCV(pipeline, grid, refit=False).fit(X_fit[:4000], y_fit[:4000])
        print(pipeline.set_params(**search.best_params_).fit(X_fit, y_fit).score(X_held, y_held))
        pipeline.set_params(svc__probability=True)
    joblib.dump(pipeline.fit(X, y), model)


def tune(model: str, data: str) -> None:
    fit(model, data, tuned=True)


def predict(model: str, data: str) -> None:
    print(*joblib.load(model).predict(read(data)[0]).tolist(), sep="\n")


def certify(model: str, data: str) -> None:
    """The hinge loss, which is the costly part of a duality gap."""
    X, y = read(data)
    print((1 - y * joblib.load(model).decision_function(X)).clip(0).sum())


def inspect(model: str) -> None:
    print(joblib.load(model))


def report(model: str, data: str) -> None:
    from matplotlib.figure import Figure
    from sklearn.metrics import confusion_matrix

    X, y = read(data)
    margins = joblib.load(model).decision_function(X)
    print(confusion_matrix(y > 0, margins > 0))
    (figure := Figure()).subplots().hist(y * margins, 60)
    figure.savefig("report.png")


def export(model: str) -> None:
    import numpy as np
    from skl2onnx import to_onnx

    pipeline = joblib.load(model)
    proto = to_onnx(pipeline, np.zeros((1, pipeline.n_features_in_), np.float32))
    with open("peer.onnx", "wb") as file:
        file.write(proto.SerializeToString())


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
