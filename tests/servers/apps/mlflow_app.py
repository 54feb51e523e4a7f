"""Saves the model that `mlflow models serve` then loads."""

import brightness
import mlflow
import numpy as np


class Model(mlflow.pyfunc.PythonModel):
    def predict(self, context, model_input):
        return brightness.logits(model_input)


example = np.zeros((2, 8, 8, 3), np.float32)
signature = mlflow.models.infer_signature(example, brightness.logits(example))
mlflow.pyfunc.save_model("model", python_model=Model(), signature=signature, pip_requirements=[])
