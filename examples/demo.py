"""From a CSV file to a deployed model, with the wines that scikit-learn bundles.

It runs the `karush` command as a user would, in the folder `demo`.
"""

import shlex
import subprocess
import sysconfig
from pathlib import Path

from sklearn.datasets import load_wine

COMMANDS = [
    "fit wines.csv --target cultivar -o wines.karush",
    "predict wines.karush new.csv --proba --keep bottle_id",
    "explain wines.karush wines.csv",
    "certify wines.karush wines.csv",
    "report wines.karush wines.csv -o report.html",
    "export wines.karush -o wines.onnx",
]

folder = Path("demo")
folder.mkdir(exist_ok=True)

wines = load_wine(as_frame=True)
table = wines.data.assign(cultivar=wines.target_names[wines.target])
table.loc[::25, "magnesium"] = None
new = table.iloc[25::60]
table.drop(new.index).to_csv(folder / "wines.csv", index_label="bottle_id")
new.drop(columns="cultivar").to_csv(folder / "new.csv", index_label="bottle_id")

print("The first run also compiles the solver.")
karush = Path(sysconfig.get_path("scripts"), "karush")
for command in COMMANDS:
    print(f"\n$ karush {command}", flush=True)
    subprocess.run([karush, *shlex.split(command)], cwd=folder, check=True)
print(f"\nOpen {folder / 'report.html'} in a browser.")
