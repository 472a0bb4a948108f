"""The networks that training is measured on. `library` is upslope or torch."""

from typing import Any

VOCABULARY, LENGTH, WIDTH, HEADS = 512, 64, 128, 4


def convolutional(library: Any) -> Any:
    nn, layers = library.nn, []
    for inputs, outputs, pools in ((1, 32, False), (32, 32, True), (32, 64, False), (64, 64, True)):
        layers.append(nn.Conv2d(inputs, outputs, 3, padding=1, bias=False))
        layers += [nn.BatchNorm2d(outputs), nn.ReLU()] + [nn.MaxPool2d(2)] * pools
    head = nn.Flatten(), nn.Linear(64 * 7 * 7, 128), nn.ReLU(), nn.Linear(128, 10)
    return nn.Sequential(*layers, *head)


def transformer(library: Any) -> Any:
    """A causal language model with two layers."""
    nn = library.nn
    module: Any = nn.Module

    class Block(module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.norm, self.qkv = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH)
            self.out = nn.Linear(WIDTH, WIDTH)
            wide = nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)
            self.mlp = nn.Sequential(nn.LayerNorm(WIDTH), *wide)

        def forward(self, x: Any) -> Any:
            batch, length, _ = x.shape
            q, k, v = (
                part.view(batch, length, HEADS, -1).transpose(1, 2)
                for part in self.qkv(self.norm(x)).split(WIDTH, 2)
            )
            heads = nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
            x = x + self.out(heads.transpose(1, 2).contiguous().view(batch, length, WIDTH))
            return x + self.mlp(x)

    class Transformer(module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.words, self.places = nn.Embedding(VOCABULARY, WIDTH), nn.Embedding(LENGTH, WIDTH)
            self.blocks = nn.Sequential(Block(), Block(), nn.LayerNorm(WIDTH))
            self.head = nn.Linear(WIDTH, VOCABULARY)

        def forward(self, tokens: Any) -> Any:
            x = self.words(tokens) + self.places(library.arange(tokens.shape[1]))
            return self.head(self.blocks(x))

    return Transformer()
