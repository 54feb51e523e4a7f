import bentoml
import brightness
import PIL.Image


@bentoml.service
class Service:
    @bentoml.api
    def classify(self, image: PIL.Image.Image) -> list[dict]:
        return brightness.listing(image)
