import brightness
from mlserver import MLModel
from mlserver.codecs import NumpyCodec
from mlserver.types import InferenceResponse


class Model(MLModel):
    async def predict(self, payload):
        scores = brightness.logits(NumpyCodec.decode_input(payload.inputs[0]).transpose(0, 2, 3, 1))
        return InferenceResponse(model_name=self.name, outputs=[NumpyCodec.encode_output("logits", scores)])
