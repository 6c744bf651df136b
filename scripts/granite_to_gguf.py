"""Writes ibm-granite/granite-4.0-350m as an 8-bit GGUF for llama.cpp: `granite_to_gguf.py OUT`.

It needs huggingface_hub, gguf, safetensors and ml_dtypes, and exits with 3 if the hub refuses the
download. All of this model's layers are attention layers, so it is written as plain `granite`.
"""

import argparse
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import ml_dtypes  # noqa: F401 (teaches numpy bfloat16)
import numpy as np
from huggingface_hub import snapshot_download
from safetensors.numpy import load_file

MODEL = "ibm-granite/granite-4.0-350m"
REFUSED = 3


def add_shape(out: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    out.add_block_count(config["num_hidden_layers"])
    out.add_context_length(config["max_position_embeddings"])
    out.add_embedding_length(config["hidden_size"])
    out.add_feed_forward_length(config["shared_intermediate_size"])
    out.add_head_count(config["num_attention_heads"])
    out.add_head_count_kv(config["num_key_value_heads"])
    out.add_layer_norm_rms_eps(config["rms_norm_eps"])
    out.add_rope_freq_base(config["rope_theta"])
    out.add_attention_scale(config["attention_multiplier"])
    out.add_embedding_scale(config["embedding_multiplier"])
    out.add_residual_scale(config["residual_multiplier"])
    out.add_logit_scale(config["logits_scaling"])


def add_tokenizer(out: gguf.GGUFWriter, config: dict[str, Any], folder: Path) -> None:
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    tokens = {id: text for text, id in tokenizer["model"]["vocab"].items()}
    kinds = dict.fromkeys(tokens, gguf.TokenType.NORMAL)
    for added in tokenizer["added_tokens"]:
        tokens[added["id"]] = added["content"]
        special = added["special"]
        kinds[added["id"]] = gguf.TokenType.CONTROL if special else gguf.TokenType.USER_DEFINED
    out.add_tokenizer_model("gpt2")
    out.add_tokenizer_pre("dbrx")
    out.add_token_list([tokens[id] for id in sorted(tokens)])
    out.add_token_types([kinds[id] for id in sorted(tokens)])
    out.add_token_merges([" ".join(pair) for pair in tokenizer["model"]["merges"]])
    out.add_bos_token_id(config["bos_token_id"])
    out.add_eos_token_id(config["eos_token_id"])
    out.add_add_bos_token(False)
    out.add_chat_template((folder / "chat_template.jinja").read_text(encoding="utf-8"))


def tensors(config: dict[str, Any], folder: Path) -> Iterator[tuple[str, np.ndarray]]:
    """The checkpoint's tensors, under llama.cpp's names."""
    weights = {
        name.removeprefix("model.").removesuffix(".weight"): tensor
        for name, tensor in load_file(folder / "model.safetensors").items()
    }
    heads, kv_heads = config["num_attention_heads"], config["num_key_value_heads"]
    yield "token_embd", weights["embed_tokens"]
    yield "output_norm", weights["norm"]
    for number in range(config["num_hidden_layers"]):
        layer, block = f"layers.{number}", f"blk.{number}"
        gate, up = np.split(weights[f"{layer}.shared_mlp.input_linear"], 2)
        yield f"{block}.attn_norm", weights[f"{layer}.input_layernorm"]
        yield f"{block}.attn_q", interleave(weights[f"{layer}.self_attn.q_proj"], heads)
        yield f"{block}.attn_k", interleave(weights[f"{layer}.self_attn.k_proj"], kv_heads)
        yield f"{block}.attn_v", weights[f"{layer}.self_attn.v_proj"]
        yield f"{block}.attn_output", weights[f"{layer}.self_attn.o_proj"]
        yield f"{block}.ffn_norm", weights[f"{layer}.post_attention_layernorm"]
        yield f"{block}.ffn_gate", gate
        yield f"{block}.ffn_up", up
        yield f"{block}.ffn_down", weights[f"{layer}.shared_mlp.output_linear"]


def interleave(tensor: np.ndarray, heads: int) -> np.ndarray:
    """llama.cpp rotates neighbouring rows of a head; the checkpoint pairs its two halves."""
    halves = np.split(tensor.reshape(heads, -1, tensor.shape[1]), 2, axis=1)
    return np.stack(halves, axis=2).reshape(tensor.shape)


def convert(folder: Path, target: Path) -> None:
    config = json.loads((folder / "config.json").read_bytes())
    unfinished = target.with_name(target.name + ".part")
    out = gguf.GGUFWriter(unfinished, "granite")
    add_shape(out, config)
    add_tokenizer(out, config, folder)
    q8 = gguf.GGMLQuantizationType.Q8_0
    for name, stored in tensors(config, folder):
        tensor = stored.astype(np.float32)
        if tensor.ndim == 1:
            out.add_tensor(f"{name}.weight", tensor)
        else:
            out.add_tensor(f"{name}.weight", gguf.quantize(tensor, q8), raw_dtype=q8)
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_tensors_to_file()
    out.close()
    unfinished.replace(target)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    target = parser.parse_args().out
    try:
        folder = snapshot_download(MODEL, allow_patterns=["*.json", "*.safetensors", "*.jinja"])
    except OSError as error:
        print(f"{MODEL} could not be downloaded: {error}", file=sys.stderr)
        return REFUSED
    convert(Path(folder), target)
    return 0


if __name__ == "__main__":
    sys.exit(main())
