import numpy as np
import pytest
import transformers
from sentence_transformers import CrossEncoder

from splade_os.encoding.runtime import Runtime
from splade_os.training.defaults import DEFAULT_TEACHER
from splade_os.training.engine.teacher import Teacher
from tests.support import toys

PAIRS = [("cats", "dogs and the river"), ("zebra storm", "taxes " * 400), ("heart attack", "")]


@pytest.mark.parametrize("kind", ["bert", "distilbert", "roberta", "albert"])
def test_each_architecture_scores_as_sentence_transformers_does(tmp_path, kind):
    config = toys.masked_lm(kind, num_labels=1, initializer_range=0.3, pad_token_id=0).config
    toys.save(tmp_path, transformers.AutoModelForSequenceClassification.from_config(config))
    teacher = Teacher.load(tmp_path, Runtime(device="cpu"))
    expected = CrossEncoder(str(tmp_path), max_length=256, activation_fn=lambda logits: logits).predict(PAIRS)
    assert teacher.scores(PAIRS) == pytest.approx(expected, abs=1e-3)
    assert (teacher._on_cpu is None, teacher.scores([])) == (kind == "albert", [])


@pytest.mark.slow
def test_the_default_teacher_in_int8_stays_close_to_fp32():
    texts = ["Bees find flowers by smell and colour.", "The kettle boils a litre in two minutes.", "Taxes rose in May."]
    pairs = [(query, text) for query in ("how do bees find food", "fast kettle", "tax increase") for text in texts]
    teacher = Teacher.load(DEFAULT_TEACHER, Runtime(device="cpu"))
    errors = np.abs(np.subtract(teacher.scores(pairs), teacher._in_torch(pairs)))
    assert 1e-3 < errors.max() < 0.5
