"""Writes small Caffe networks with seeded weights."""

import numpy as np


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, content):
    return varint(number << 3 | 2) + varint(len(content)) + content


def blob(values):
    return field(7, field(1, b"".join(map(varint, values.shape)))) + field(5, values.tobytes())


def write_network(folder, layers, shape=(2, 4, 11, 10), is_old=False):
    """A layer is its type, "bottoms > tops", its parameter block and its blobs' shapes."""
    rng, text, weights = np.random.default_rng(0), 'input: "data"\n', b""
    text += "".join(f"input_dim: {size}\n" for size in shape)
    for index, (kind, wiring, block, *shapes) in enumerate(layers):
        name = f"layer{index}"
        bottoms, tops = (part.split() for part in wiring.split(">"))
        links = [f'bottom: "{b}"' for b in bottoms] + [f'top: "{t}"' for t in tops]
        start = f"layers {{ type: {kind}" if is_old else f'layer {{ type: "{kind}"'
        text += f'{start} name: "{name}" {" ".join(links)} {block} }}\n'
        low = 0.2 if kind == "BatchNorm" else -0.5
        blobs = [blob(rng.uniform(low, 0.5, sizes).astype(np.float32)) for sizes in shapes]
        name_field, blob_field, list_field = (4, 6, 2) if is_old else (1, 7, 100)
        entry = field(name_field, name.encode()) + b"".join(field(blob_field, b) for b in blobs)
        weights += field(list_field, entry)
    (folder / "net.prototxt").write_text(text)
    (folder / "net.caffemodel").write_bytes(field(1, b"net") + weights)
    return folder / "net.prototxt", folder / "net.caffemodel"
