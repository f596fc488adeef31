"""A forest, bagged neighbours and prediction intervals, on data that scikit-learn bundles."""

from sklearn.datasets import load_breast_cancer, load_diabetes
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import bagkit

X, X_test, y, y_test = train_test_split(*load_breast_cancer(return_X_y=True), random_state=0)
print("Fitting a forest. The first one after installing also compiles the tree engine.")
forest = bagkit.RandomForestClassifier(oob_score=True, random_state=0).fit(X, y)
print(f"Accuracy: {forest.oob_score_:.3f} out of bag, {forest.score(X_test, y_test):.3f} on test")

pasted = bagkit.BaggingClassifier(
    KNeighborsClassifier(), 50, bootstrap=False, max_samples=0.5, random_state=0
)
pipeline = make_pipeline(StandardScaler(), pasted).fit(X, y)
print(f"Pasted nearest neighbours: {pipeline.score(X_test, y_test):.3f} on test")

X, X_test, y, y_test = train_test_split(*load_diabetes(return_X_y=True), random_state=0)
regressor = bagkit.RandomForestRegressor(oob_score=True, random_state=0).fit(X, y)
low, high = regressor.predict_interval(X_test, coverage=0.9).T
print(f"90% intervals cover {((low <= y_test) & (y_test <= high)).mean():.0%} of test rows")
