"""Other libraries' models, small and untrained: convert, train a step, save, load, collapse."""

import warnings

import pytest
import safetensors.torch
import timm
import torch
import torchvision
import transformers

from paperlib import add_branches, branch_param_groups, collapse

TOKENS = torch.arange(3, 27).view(4, 6)
IMAGES = torch.randn(4, 3, 32, 32, generator=torch.Generator().manual_seed(0))
TEXT = {"vocab_size": 32, "hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
PATCHES = {"img_size": 32, "patch_size": 8, "embed_dim": 16, "depth": 1, "num_heads": 2}


def text_model(kind, task="AutoModelForCausalLM", **options):
    config = transformers.AutoConfig.for_model(kind, **TEXT, **options)
    return getattr(transformers, task).from_config(config)


# A builder, its inputs, a layer that must be converted, and one that must be skipped.
MODELS = {
    "ResNet": (
        lambda: timm.models.ResNet(
            timm.models.resnet.BasicBlock, (1,) * 4, 3, channels=(8,) * 4, zero_init_last=False
        ),
        {"x": IMAGES},
        "layer4.0.conv2",
        None,
    ),
    "Swin": (
        lambda: torchvision.models.SwinTransformer([4, 4], 8, [2], [2], [4, 4], num_classes=3),
        {"x": IMAGES},
        "features.1.0.mlp.0",
        "features.1.0.attn.qkv",
    ),
    "ViT": (
        lambda: timm.create_model("vit_tiny_patch16_224", num_classes=3, **PATCHES),
        {"x": IMAGES},
        "blocks.0.attn.qkv",
        None,
    ),
    "BEiT": (
        lambda: timm.models.Beit(num_classes=3, **PATCHES),
        {"x": IMAGES},
        "blocks.0.attn.proj",
        "blocks.0.attn.qkv",
    ),
    "ConvNeXt": (
        lambda: timm.models.ConvNeXt(num_classes=3, depths=(1,) * 4, dims=(8,) * 4),
        {"x": IMAGES},
        "stages.0.blocks.0.conv_dw",
        None,
    ),
    "BERT": (
        lambda: text_model("bert", "AutoModelForSequenceClassification", intermediate_size=16),
        {"input_ids": TOKENS},
        "bert.encoder.layer.0.attention.self.query",
        "bert.embeddings.word_embeddings",
    ),
    "GPT-2": (
        lambda: text_model("gpt2", bos_token_id=1, eos_token_id=2),
        {"input_ids": TOKENS},
        "transformer.h.0.attn.c_attn",
        "lm_head",
    ),
    "Llama": (
        lambda: text_model("llama", intermediate_size=16),
        {"input_ids": TOKENS},
        "model.layers.0.mlp.down_proj",
        "model.embed_tokens",
    ),
    "T5": (
        lambda: text_model("t5", "AutoModelForSeq2SeqLM", d_ff=24, d_kv=8, num_decoder_layers=1),
        {"input_ids": TOKENS, "decoder_input_ids": TOKENS},
        "encoder.block.0.layer.1.DenseReluDense.wo",
        "lm_head",
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_the_whole_way(name, tmp_path):
    build, inputs, converted, skipped = MODELS[name]

    def logits(model):
        outputs = model(**inputs)
        return getattr(outputs, "logits", outputs)

    torch.manual_seed(0)
    model = build().eval()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        branched, resumed = (add_branches(model, "*", branches=3, keep=p) for p in (0.8, 0.5))
    if skipped:
        assert any(repr(skipped) in str(warning.message) for warning in caught)
        with pytest.raises(ValueError, match=f"'{skipped}' can't take branches"):
            add_branches(model, skipped)
    else:
        assert not caught
    before = logits(model)
    torch.testing.assert_close(logits(branched), before)

    optimizer = torch.optim.AdamW(branch_param_groups(branched, 1e-3, "adamw"))
    logits(branched.train()).sin().sum().backward()
    optimizer.step()
    first, second, _ = branched.get_submodule(converted).branch_weights()
    assert not first.equal(second), "the masks had no effect"
    after = logits(branched.eval())
    assert not after.allclose(before) and logits(model).equal(before)

    safetensors.torch.save_model(branched, tmp_path / "branched.safetensors")
    safetensors.torch.load_model(resumed, tmp_path / "branched.safetensors")
    torch.testing.assert_close(logits(resumed), after)
    plain = collapse(resumed)
    assert repr(plain) == repr(model)
    if isinstance(plain, transformers.PreTrainedModel):
        plain.save_pretrained(tmp_path)
        model = type(model).from_pretrained(tmp_path)
    else:
        model.load_state_dict(plain.state_dict())
    torch.testing.assert_close(logits(model), after)


def test_batch_norm_on_a_transposed_layer_is_calibrated_from_keywords():
    build, inputs, name, _ = MODELS["GPT-2"]
    model, batch = build().eval(), transformers.BatchEncoding(inputs)
    branched = add_branches(model, name, keep=1, batch_norm=True, inputs=batch)
    branched.get_submodule(name).train()
    torch.testing.assert_close(branched(**batch).logits, model(**batch).logits)
