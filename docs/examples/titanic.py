"""Tune a forest on the raw Titanic file, with no preprocessing, and save the best. Needs pandas."""

import argparse

import joblib
import pandas as pd
from sklearn.model_selection import GridSearchCV

import bagkit

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("csv", help="Kaggle's Titanic training file, comma-separated")
parser.add_argument("--output", default="model.joblib", help="default: %(default)s")
arguments = parser.parse_args()

try:
    X = pd.read_csv(arguments.csv)
except (OSError, ValueError) as error:
    parser.error(f"cannot read {arguments.csv} as comma-separated UTF-8: {error}")
if "Survived" not in X:
    parser.error(f"the first line must name a column Survived, but it names {list(X)}")
X = X.dropna(how="all")
y = X.pop("Survived")

grid = {"n_estimators": [5, 50, 250, 500], "max_depth": [4, 8, 16, 32, None]}
forest = bagkit.RandomForestClassifier(random_state=0)
search = GridSearchCV(forest, grid, cv=5, error_score="raise").fit(X, y)
joblib.dump(search.best_estimator_, arguments.output)
print(f"Cross-validated accuracy {search.best_score_:.3f} with {search.best_params_}")
