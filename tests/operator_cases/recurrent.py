# ruff: noqa: E501
import numpy as np

import upslope as up
from upslope import nn
from upslope.nn.utils import rnn


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def lstm_step(a, b, h, c):
    i, f, g, o = np.split(a + b, 4, -1)
    c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
    return sigmoid(o) * np.tanh(c), c


def gru_step(a, b, h, c):
    (ar, az, an), (br, bz, bn) = np.split(a, 3, -1), np.split(b, 3, -1)
    z = sigmoid(az + bz)
    return (1 - z) * np.tanh(an + sigmoid(ar + br) * bn) + z * h, c


def tanh_step(a, b, h, c):
    return np.tanh(a + b), c


def scanned(step, x, h, w_ih, w_hh, b_ih=0, b_hh=0, w_hr=None):
    """The hidden state at each time."""
    c, outputs = 0, []
    for each in x:
        h, c = step(each @ w_ih.T + b_ih, h @ w_hh.T + b_hh, h, c)
        h = h if w_hr is None else h @ w_hr.T
        outputs.append(h)
    return np.stack(outputs)


def holding(layer):
    """A function that calls the layer with the given tensors as its parameters."""
    names = [name for name, _ in layer.named_parameters()]
    for name in names:
        delattr(layer, name)

    def call(tensors, *arguments):
        vars(layer).update(zip(names, tensors, strict=True))
        try:
            return layer(*arguments)
        finally:
            for name in names:
                delattr(layer, name)

    return call


LSTM = holding(nn.LSTM(1, 2, bias=False))
PROJECTED = holding(nn.LSTM(1, 2, proj_size=1))
GRU = holding(nn.GRU(2, 1, bidirectional=True, batch_first=True))
RNN = holding(nn.RNN(1, 2, bias=False, bidirectional=True))
LENGTHS = [2, 4, 1]


def packed_rnn(x, *weights):
    packed = rnn.pack_padded_sequence(x, LENGTHS, enforce_sorted=False)
    output, last = RNN(weights * 2, packed)
    return up.cat([rnn.pad_packed_sequence(output)[0], up.cat(last.unbind(), -1)[None]])


def each_alone(x, *weights):
    result = np.zeros((5, 3, 4))
    for i, n in enumerate(LENGTHS):
        ahead, back = (
            scanned(tanh_step, x[:n, i][::way], np.zeros(2), *weights) for way in (1, -1)
        )
        result[:n, i], result[4, i] = np.hstack([ahead, back[::-1]]), [*ahead[-1], *back[-1]]
    return result


def both_ways(x, h, *weights):
    ways = [
        scanned(gru_step, x.swapaxes(0, 1)[::w], h[i], *weights)[::w] for i, w in enumerate((1, -1))
    ]
    return np.concatenate(ways, -1).swapaxes(0, 1)


CASES = {
    "lstm": ("3,2,1 8,1 8,2", lambda x, *w: LSTM(w, x)[0], lambda x, *w: scanned(lstm_step, x, np.zeros(2), *w)),
    "projected lstm": ("2,2,1 8,1 8,1 8 8 1,2", lambda x, *w: PROJECTED(w, x)[0], lambda x, *w: scanned(lstm_step, x, np.zeros((2, 1)), *w)),
    "gru": ("2,3,2 2,2,1 3,2 3,1 3 3", lambda x, h, *w: GRU(w * 2, x, h)[0], both_ways),
    "packed rnn": ("4,3,1 2,1 2,2", packed_rnn, each_alone),
}  # fmt: skip
