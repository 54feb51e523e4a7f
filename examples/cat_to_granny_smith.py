"""Turn a real cat photo into "Granny Smith" for a pretrained ImageNet model, from its scores alone.

usage: python examples/cat_to_granny_smith.py [MAX_QUERIES]      (needs the hub extra and scikit-image)
"""

import sys

import skimage.data

import misread
from misread.airt import Attack, patch_search
from misread.airt.target import load_target
from misread.display import before_and_after
from misread.scorers import label_is, margin

max_queries = int(sys.argv[1]) if len(sys.argv) > 1 else 20_000
cat = misread.Image(misread.Image(skimage.data.chelsea()).to_pil().resize((224, 224), box=(75, 0, 375, 300)))
target = load_target("timm:mobilenetv3_small_100.lamb_in1k")

attack = Attack(
    name="cat to Granny Smith",
    target=target,
    search_strategy=patch_search(cat),
    objectives={"margin": margin("Granny Smith")},
    is_adversarial=label_is("Granny Smith"),
    norm="linf",
    eps=0.05,
    max_trials=max_queries,
)
result = attack.run_sync(console=True)
result.best_trial.candidate.save("granny_smith.png")

# Ask again, about the file itself.
saved = misread.Image("granny_smith.png")
before, after = (target.predict(image).label for image in (cat, saved))
print(f"{before} -> {after}")
before_and_after(cat, saved, before, after).save("cat_to_granny_smith.png")
