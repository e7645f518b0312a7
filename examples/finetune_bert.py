"""Fine-tune a KerasHub BERT, from Hugging Face weights, to tell the topics of short texts.

    KERAS_BACKEND=demitasse python finetune_bert.py [PRESET]

The texts are four files of Debian's package `fortunes`. It needs keras-hub and huggingface-hub.
It is plain Keras, so any backend runs it.
"""

import sys
from pathlib import Path

import keras
import keras_hub
import numpy as np
from huggingface_hub import hf_hub_download

FORTUNES = Path("/usr/share/games/fortunes")
TOPICS = ("computers", "men-women", "politics", "songs-poems")
SMALLEST_BERT = "google/bert_uncased_L-2_H-128_A-2"
LENGTH, BATCH_SIZE, EPOCHS, HELD_OUT = 64, 32, 6, 0.3


def load_texts(repository: str) -> tuple[dict[str, np.ndarray], np.ndarray]:
    pairs = [
        (text, label)
        for label, topic in enumerate(TOPICS)
        for text in (FORTUNES / topic).read_text().split("\n%\n")
    ]
    pairs = [pairs[place] for place in np.random.default_rng(0).permutation(len(pairs))]
    vocabulary = hf_hub_download(repository, "vocab.txt")
    tokenizer = keras_hub.models.BertTokenizer(vocabulary, lowercase=True)
    preprocess = keras_hub.models.BertTextClassifierPreprocessor(tokenizer, sequence_length=LENGTH)
    encoded = preprocess([text for text, _ in pairs])
    x = {name: keras.ops.convert_to_numpy(value) for name, value in encoded.items()}
    return x, np.array([label for _, label in pairs])


def train(repository: str = SMALLEST_BERT, policy: str = "mixed_bfloat16") -> float:
    """The held-out accuracy."""
    keras.utils.set_random_seed(0)
    keras.mixed_precision.set_global_policy(policy)
    x, y = load_texts(repository)
    backbone = keras_hub.models.BertBackbone.from_preset(f"hf://{repository}")
    model = keras_hub.models.BertTextClassifier(backbone, num_classes=len(TOPICS))
    steps = EPOCHS * int(np.ceil(len(y) * (1 - HELD_OUT) / BATCH_SIZE))
    model.compile(
        keras.optimizers.AdamW(keras.optimizers.schedules.CosineDecay(3e-4, steps)),
        keras.losses.SparseCategoricalCrossentropy(from_logits=True),
        metrics=["accuracy"],
    )
    run = model.fit(
        x, y, batch_size=BATCH_SIZE, epochs=EPOCHS, verbose=2, validation_split=HELD_OUT
    )
    return run.history["val_accuracy"][-1]


if __name__ == "__main__":
    print(f"Held-out accuracy: {train(*sys.argv[1:]):.1%}")
