"""Qwen-VL's architectures, tiny and random, with SmolVLM's vocabulary."""

import torch
import transformers

from pairsift.models.vlm.local import CPU_MODEL

MARKS = {
    "vision_start_token_id": "<|vision_start|>",
    "vision_end_token_id": "<|vision_end|>",
    "image_token_id": "<|image_pad|>",
    "video_token_id": "<|video_pad|>",
}
TEMPLATE = (
    "{% for part in messages[0].content %}{{ part.text or '<|vision_start|><|image_pad|><|vision_end|>' }}"
    "{% endfor %}\nAssistant:"
)


def tiny_qwen(folder, version, seed=0):
    smol = transformers.AutoTokenizer.from_pretrained(CPU_MODEL)
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=smol.backend_tokenizer, eos_token=smol.eos_token, pad_token=smol.pad_token
    )
    tokenizer.add_tokens(list(MARKS.values()), special_tokens=True)
    name, patch, video, vision = {
        "2.5": ("Qwen2_5_VL", 14, transformers.Qwen2VLVideoProcessor, {"fullatt_block_indexes": [1]}),
        "3": ("Qwen3VL", 16, transformers.Qwen3VLVideoProcessor, {"deepstack_visual_indexes": [0, 1]}),
    }[version]
    images = transformers.Qwen2VLImageProcessor(patch_size=patch)
    getattr(transformers, f"{name}Processor")(images, tokenizer, video(), TEMPLATE).save_pretrained(folder)
    small = {"hidden_size": 32, "intermediate_size": 32, "initializer_range": 0.3}
    rope = {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [4, 2, 2]}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 16, "rope_parameters": rope}
    words = {"vocab_size": len(tokenizer) + 9, "bos_token_id": None, "eos_token_id": tokenizer.eos_token_id}
    config = getattr(transformers, f"{name}Config")(
        text_config=small | heads | words | {"num_hidden_layers": 2},
        vision_config=small | vision | {"depth": 2, "num_heads": 2, "out_hidden_size": 32},
        **{setting: tokenizer.convert_tokens_to_ids(mark) for setting, mark in MARKS.items()},
    )
    torch.manual_seed(seed)
    getattr(transformers, f"{name}ForConditionalGeneration")(config).save_pretrained(folder)
    return str(folder)
