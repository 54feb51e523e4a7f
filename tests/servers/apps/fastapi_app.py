import brightness
import PIL.Image
from fastapi import FastAPI, UploadFile

app = FastAPI()


@app.post("/classify")
def classify(file: UploadFile):
    return {"predictions": brightness.listing(PIL.Image.open(file.file))}
