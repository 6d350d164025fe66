"""The tomato run of Natesan et al. (section 4.5): all ten tomato classes, for 50 epochs."""

from cdnet.config import load

CONDITIONS = (
    "Bacterial_spot",
    "Early_blight",
    "Late_blight",
    "Leaf_Mold",
    "Septoria_leaf_spot",
    "Spider_mites Two-spotted_spider_mite",
    "Target_Spot",
    "Tomato_Yellow_Leaf_Curl_Virus",
    "Tomato_mosaic_virus",
    "healthy",
)


def get_config():
    classes = [f"Tomato___{condition}" for condition in CONDITIONS]
    return load("plantvillage", {"data.include": classes, "train.epochs": 50})
