"""Writes a Llama model from Hugging Face in llama.cpp's Q4_0: write_gguf.py REPOSITORY FILE.gguf

The file has no tokenizer, since the benchmarks give every engine token ids.
"""

import ctypes
import json
import sys
from pathlib import Path
from typing import Any

import gguf
import llama_cpp
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from safetensors.torch import load_file


def interleave_halves(weight: NDArray[Any], heads: int) -> NDArray[Any]:
    """The checkpoint rotates channel i of a head with i + size / 2; llama.cpp, 2i with 2i + 1."""
    return weight.reshape(heads, 2, -1, weight.shape[1]).swapaxes(1, 2).reshape(weight.shape)


def write_float32(repository: str, path: Path) -> None:
    config = json.loads(Path(hf_hub_download(repository, "config.json")).read_text())
    heads, kv_heads = config["num_attention_heads"], config["num_key_value_heads"]
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(kv_heads)
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in load_file(hf_hub_download(repository, "model.safetensors")).items():
        weight = tensor.float().numpy()
        if name.endswith("q_proj.weight"):
            weight = interleave_halves(weight, heads)
        elif name.endswith("k_proj.weight"):
            weight = interleave_halves(weight, kv_heads)
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), weight)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def main(repository: str, target: Path) -> None:
    source = target.with_suffix(".f32.gguf")
    write_float32(repository, source)
    options = llama_cpp.llama_model_quantize_default_params()
    options.ftype = llama_cpp.LLAMA_FTYPE_MOSTLY_Q4_0
    failed = llama_cpp.llama_model_quantize(bytes(source), bytes(target), ctypes.byref(options))
    source.unlink()
    if failed:
        sys.exit(f"llama.cpp could not quantize {repository}")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(sys.argv[1], Path(sys.argv[2]))
