import sys

import brightness
import kserve


class Model(kserve.Model):
    def get_input_types(self):
        return [{"name": "images", "datatype": "FP32", "shape": [-1, 8, 8, 3]}]

    def predict(self, payload, headers=None):
        if isinstance(payload, dict):
            return {"predictions": brightness.logits(payload["instances"]).tolist()}
        assert "inference-header-content-length" in headers, "the tensor did not come as binary"
        scores = brightness.logits(payload.inputs[0].as_numpy())
        output = kserve.InferOutput("logits", list(scores.shape), "FP32", scores.ravel().tolist())
        return kserve.InferResponse(payload.id or "1", self.name, [output])


model = Model("m")
model.ready = True
kserve.ModelServer(http_port=int(sys.argv[1]), enable_grpc=False).start([model])
