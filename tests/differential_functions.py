"""Custom Functions in the styles that people write, for either Upslope or PyTorch."""


def make_functions(lib, own):
    """`own` turns a gradient into a row-major tensor that may be written to."""
    base = lib.autograd.Function

    class Cube(base):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x * x * x * 0.1

        @staticmethod
        def backward(ctx, grad):
            return grad * 0.3 * ctx.saved_tensors[0] ** 2

    class SavedThenFilled(base):
        @staticmethod
        def forward(ctx, x):
            y = lib.empty(x.shape, dtype=x.dtype)
            ctx.save_for_backward(y)
            return y.copy_(x).tanh_()

        @staticmethod
        def backward(ctx, grad):
            return grad * (1 - ctx.saved_tensors[0] ** 2)

    class FilledByNumpy(base):
        @staticmethod
        def forward(ctx, x):
            slope = lib.empty(x.shape, dtype=x.dtype)
            ctx.save_for_backward(slope)
            slope.numpy()[...] = x.detach().cos().numpy()
            return x.sin()

        @staticmethod
        def backward(ctx, grad):
            return grad * ctx.saved_tensors[0]

    class Dirty(base):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            ctx.mark_dirty(x)
            return x.tanh_()

        @staticmethod
        def backward(ctx, grad):
            return grad * (1 - ctx.saved_tensors[0] ** 2)

    class Detached(base):
        @staticmethod
        def forward(ctx, x):
            y = x.sigmoid()
            ctx.save_for_backward(x.detach(), y.detach())
            return y

        @staticmethod
        def backward(ctx, grad):
            x, y = ctx.saved_tensors
            return grad * y * (1 - x.sigmoid()) + x.requires_grad + y.requires_grad

    class InnerGraph(base):
        @staticmethod
        def forward(ctx, x):
            with lib.enable_grad():
                ctx.x = x.detach().requires_grad_()
                ctx.y = ctx.x.sin() * 2
            return ctx.y.detach()

        @staticmethod
        def backward(ctx, grad):
            ctx.x.grad = None
            ctx.y.backward(grad, retain_graph=True)
            return ctx.x.grad

    class SavedGraph(base):
        @staticmethod
        def forward(ctx, x):
            with lib.enable_grad():
                inner = x.detach().clone().requires_grad_()
                y = inner.cos() + inner
            ctx.save_for_backward(inner, y)
            return y.detach().clone()

        @staticmethod
        def backward(ctx, grad):
            inner, y = ctx.saved_tensors
            return lib.autograd.grad(y, inner, grad, retain_graph=True)

    class Reversible(base):
        @staticmethod
        def forward(ctx, x):
            y = x * 2 + 1
            ctx.y = y.detach().clone()
            return y

        @staticmethod
        def backward(ctx, grad):
            x = ((ctx.y - 1) / 2).requires_grad_()
            with lib.enable_grad():
                (x * 2 + 1).backward(grad)
            return x.grad

    class Scratch(base):
        @staticmethod
        def forward(ctx, x):
            ctx.total, ctx.passes = x * 0, [lib.zeros(())]
            return x * 3

        @staticmethod
        def backward(ctx, grad):
            ctx.total.zero_()
            ctx.passes[0].add_(1)
            for _ in range(3):
                ctx.total.add_(grad.detach())
            return ctx.total * ctx.passes[0].item()

    class MaskedGradient(base):
        @staticmethod
        def forward(ctx, x):
            return x * 1

        @staticmethod
        def backward(ctx, grad):
            grad = own(grad)
            grad.view(-1)[::3] = 0
            return grad

    class Reversal(base):
        @staticmethod
        def forward(ctx, x):
            return x.view_as(x)

        @staticmethod
        def backward(ctx, grad):
            return -grad

    return {name: kind for name, kind in locals().items() if name[0].isupper()}
