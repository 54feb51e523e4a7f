"""Train the demo's digit model, and write its weights and some test digits into the package.

The digits are the UCI set "Optical Recognition of Handwritten Digits" (Alpaydin and Kaynak, CC BY 4.0), as
scikit-learn ships it.
"""

from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier

digits = load_digits()
levels = np.rint(digits.data / 16 * 255).astype(np.uint8)
train, test, train_labels, test_labels = train_test_split(levels, digits.target, random_state=0)
model = MLPClassifier((64,), max_iter=1000, random_state=0).fit(train / 255, train_labels)
print(f"Test accuracy: {model.score(test / 255, test_labels):.3f}")

shipped = np.concatenate([np.flatnonzero(test_labels == digit)[:3] for digit in range(10)])
np.savez_compressed(
    Path(__file__).parent.parent / "src/misread/demo/digits.npz",
    hidden_weights=model.coefs_[0].astype(np.float32),
    hidden_biases=model.intercepts_[0].astype(np.float32),
    output_weights=model.coefs_[1].astype(np.float32),
    output_biases=model.intercepts_[1].astype(np.float32),
    images=test[shipped].reshape(-1, 8, 8),
    labels=test_labels[shipped],
)
