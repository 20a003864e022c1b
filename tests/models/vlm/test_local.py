import json

import jsonschema
import pytest
import torch
from PIL import Image

from pairsift.models.captioning.description import schema_for
from pairsift.models.vlm import local
from pairsift.models.vlm.base import Picture, Task
from pairsift.models.vlm.local import CPU_MODEL, LocalVlm
from tests.qwen import tiny_qwen
from tests.support import photo

pytestmark = pytest.mark.slow

CAT, COFFEE = (Picture.fitted(name, photo(name)) for name in ("chelsea.png", "coffee.png"))
QUESTIONS = ["Is there a cat? Answer Yes or No.", "Is there a cup of coffee? Answer Yes or No."]
DEVICES = ["cpu", *["cuda"] * torch.cuda.is_available()]


@pytest.fixture(scope="module", params=DEVICES)
def smol(request):
    return LocalVlm(CPU_MODEL, request.param)


@pytest.fixture(scope="module")
def qwen(tmp_path_factory):
    """The GPU default's architecture."""
    return LocalVlm(tiny_qwen(tmp_path_factory.mktemp("qwen"), "3"), "cpu")


def plain_odds(vlm, prompt):
    """One forward pass over the whole prompt and its pixels, with nothing cached."""
    images = [[part.image for part in prompt if isinstance(part, Picture)]]
    inputs = vlm._processor(text=[vlm._text(prompt)], images=images, add_special_tokens=False, return_tensors="pt")
    with torch.inference_mode():
        odds = vlm.model(**inputs.to(vlm.model.device, vlm.model.dtype)).logits[0, -1].float().softmax(0)
    return float(odds[vlm.yes].sum() / odds[vlm.yes + vlm.no].sum())


def test_the_odds_of_yes_follow_the_picture_and_a_reference_is_seen_once(smol):
    seen = []
    hook = smol.model.model.vision_model.register_forward_hook(lambda *_: seen.append(1))
    (cat, no_coffee), (no_cat, coffee) = smol.yes_probability([[CAT], [COFFEE]], QUESTIONS)
    (cached,) = smol.yes_probability([[COFFEE, "A reference. ", CAT]], QUESTIONS)
    hook.remove()
    assert min(cat, coffee) > 0.5 > max(no_cat, no_coffee) and len(seen) == 2
    tolerance = 1e-3 if smol.model.dtype == torch.float32 else 0.05
    assert cached[1] == pytest.approx(plain_odds(smol, [COFFEE, "A reference. ", CAT, QUESTIONS[1]]), abs=tolerance)


def test_a_batch_is_held_to_each_rows_own_schema_and_a_cut_is_flagged(smol, monkeypatch):
    prompts = ["What is happening in this picture? Answer in JSON, with one sentence for scene.", "Describe it."]
    schemas = [schema_for([]), {"const": {"name": "Mr. 猫"}}]
    replies = smol.write(
        [Task([p, text], schema) for p, text, schema in zip((CAT, COFFEE), prompts, schemas, strict=True)]
    )
    for reply, schema in zip(replies, schemas, strict=True):
        jsonschema.validate(json.loads(reply.text), schema)
    assert "cat" in replies[0].text and [reply.flag for reply in replies] == [None, None]

    forced = [{"const": "ha " * 200}, {"const": ["哆啦A梦和他的朋友"] * 3}]  # The second goes on after the first ends.
    assert [reply.flag for reply in smol.write([Task([CAT, "Go."], schema) for schema in forced])] == ["looping", None]
    monkeypatch.setattr(local, "MAX_TOKENS", 5)
    assert smol.write([Task([CAT, prompts[0]], schemas[0])])[0].flag == "cut_off"


def test_another_architecture_gets_the_same_odds_from_the_caches_and_takes_any_shape(qwen):
    sizes = [(1, 1), (332, 27), (20_000, 50), (3, 5000), (4000, 3000)]
    odd = [Picture.fitted(str(size), Image.new("RGB", size, "red")) for size in sizes]
    prompts = [[COFFEE, "A reference. ", picture] for picture in (CAT, odd[1])]
    for questions in (QUESTIONS, QUESTIONS[:1]):
        plain = [pytest.approx([plain_odds(qwen, [*prompt, q]) for q in questions], abs=1e-4) for prompt in prompts]
        assert qwen.yes_probability(prompts, questions) == plain
    tasks = [
        Task([picture, "Describe."], {"enum": [f"{word} {n}" for word in "abcdef" for n in range(9)]})
        for picture in odd
    ]
    together = qwen.write(tasks)
    assert together == [qwen.write([task])[0] for task in tasks] and not any(reply.flag for reply in together)
