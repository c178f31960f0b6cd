"""Train and certify a classifier of the handwritten digits that scikit-learn bundles."""

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from karush import SVC

X, y = load_digits(return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(X, y, stratify=y, random_state=0)

print(f"Training on {len(X_train)} digits. The first run also compiles the solver.")
model = SVC(C=10).fit(X_train, y_train)
print(f"Test accuracy: {model.score(X_test, y_test):.2%} of {len(X_test)} digits")
print(f"Support vectors: {len(model.support_)}")

certificate = model.certificate_
print(f"Certificate, for the worst of {len(certificate.pairs)} class pairs:")
print(f"  status         {certificate.status}")
print(f"  primal         {certificate.primal:.6f}")
print(f"  dual           {certificate.dual:.6f}")
print(f"  relative gap   {certificate.gap:.1e}")
print(f"  KKT violation  {certificate.kkt_violation:.1e}")
