"""A program's own `import torch` gets Upslope, in PyTorch's layout."""

import importlib
import io
import subprocess
import sys
import textwrap
import typing

import onnx
import pytest

import upslope as up
import upslope.torch as torch
from acl_support import run_tool
from support import assert_close, run_python
from upslope.torch import _layout, nn
from upslope.torch.utils import _pytree


def run_script(folder, program, *launcher):
    (folder / "main.py").write_text(textwrap.dedent(program))
    command = [*launcher, sys.executable, "-m", "upslope.torch", "main.py"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_a_script_and_its_workers_get_upslope(tmp_path):
    (tmp_path / "torch" / "sparse").mkdir(parents=True)
    (tmp_path / "torch" / "__init__.py").write_text("raise SystemExit('the real one')")
    program = """
        import importlib.metadata, importlib.util, pytest, safetensors.torch
        import torch.nn.functional as F
        import torch.nn.utils.weight_norm
        from torch.nn.modules.conv import Conv2d
        import torch, upslope.torch

        def work(rank, x):
            assert torch is upslope.torch and x.tolist() == [1]

        if __name__ == "__main__":
            assert F is upslope.torch.nn.functional and Conv2d is torch.nn.Conv2d
            assert importlib.metadata.version("torch") == torch.__version__
            assert importlib.util.find_spec("torch.sparse") is None
            assert hasattr(torch.nn.utils.weight_norm(torch.nn.Linear(1, 1)), "weight_g")
            with pytest.raises(ModuleNotFoundError, match="Upslope lacks torch.sparse"):
                import torch.sparse
            with pytest.raises(ImportError, match="the nearest is relu"):
                from torch.nn.functional import rellu
            safetensors.torch.save_file({"x": torch.ones(2, 1).bfloat16()}, "x")
            assert safetensors.torch.load_file("x")["x"].tolist() == [[1], [1]]
            torch.multiprocessing.spawn(work, (torch.ones(1),))
            print(torch.float32)
    """
    assert run_script(tmp_path, program) == "torch.float32\n"


def test_an_import_alone_switches_nothing_and_a_late_install_is_refused():
    run_python("""
        import sys, types, pytest, upslope.torch
        assert not {"torch", "upslope.torch.hub", "upslope.torch.distributed"} & set(sys.modules)
        sys.modules["torch"] = types.ModuleType("torch")
        with pytest.raises(upslope.Error, match="PyTorch has been imported already"):
            upslope.torch.install()
    """)


def test_each_listed_module_can_be_imported():
    for name in sorted(_layout.MODULES):
        assert importlib.import_module(f"upslope.{name}").__name__ == f"upslope.{name}"
    assert torch.utils.data.dataset.Dataset is up.utils.data.Dataset
    assert torch.optim.adam.Adam is torch.optim.Adam


@pytest.mark.parametrize(
    ("module", "name", "message"),
    [
        (torch, "zeroes", "torch.zeroes; the nearest is zeros"),
        (torch.nn.modules.conv, "Conv2D", "torch.nn.modules.conv.Conv2D; the nearest is Conv2d"),
        (torch.backends, "cudn", "torch.backends.cudn; the nearest is cudnn"),
        (torch.fx.Proxy, "node", "torch.fx.Proxy.node"),
    ],
)
def test_a_missing_name_is_explained(module, name, message):
    assert not hasattr(module, name)
    with pytest.raises(AttributeError, match=f"Upslope lacks {message}"):
        getattr(module, name)


@pytest.mark.parametrize(
    ("use", "cause"),
    [
        (lambda: torch.fx.symbolic_trace(nn.ReLU()), "lacks torch.fx.symbolic_trace"),
        (lambda: torch.jit.script(nn.ReLU()).save("a.pt"), "cannot write TorchScript"),
        (lambda: torch.compile(abs, backend=print), "backend"),
        (
            lambda: torch.onnx.export(abs, up.ones(1), "a", dynamic_shapes=[{0: "n"}]),
            "dynamic_axes",
        ),
        (lambda: torch.utils.checkpoint.checkpoint(abs, 1, context_fn=print), "context_fn"),
        (lambda: torch.ones(1, dtype=torch.complex64), "ones: Upslope lacks torch.complex64"),
        (lambda: torch.utils.flop_counter.FlopCounterMode().__enter__(), "cannot count FLOPs"),
        (lambda: torch.ones(2, 2).t().resize_(4), "row-major"),
        (lambda: torch.cuda.set_device(99), "no cuda:99"),
    ],
)
def test_what_cannot_be_honoured_is_refused(use, cause):
    with pytest.raises(up.Error, match=cause):
        use()


def test_the_version_compares_by_numbers():
    version = torch.__version__
    assert "2.9.1+cpu" < version < (10, 0)
    assert version == "2.16"
    assert version >= "2.16.0a0"
    assert version != "nightly"


def test_a_compiled_module_stands_for_its_original():
    model, x = nn.Sequential(nn.Linear(2, 2), nn.Dropout()), up.ones(3, 2)
    compiled = torch.compile(model, mode="max-autotune").eval()
    compiled.note = 1
    assert (model.note, compiled.training, compiled._orig_mod) == (1, False, model)
    assert list(compiled.state_dict()) == ["_orig_mod.0.weight", "_orig_mod.0.bias"]
    assert compiled.load_state_dict(compiled.state_dict()) == ([], [])
    assert_close(compiled(x), model(x).detach().numpy())
    assert compiled.explain()
    model.compile()
    assert_close(model(x), compiled(x).detach().numpy())


def test_compile_falls_back_where_it_cannot_trace():
    def branch(x):
        return x + 1 if x.sum() > 0 else x - 1

    with pytest.raises(up.Error, match="cannot trace"):
        torch.compile(branch, fullgraph=True)(up.ones(1))
    fast = torch.compile(branch)
    with pytest.warns(UserWarning, match="cannot trace"):
        assert [fast(up.ones(1) * sign).item() for sign in (1, -1)] == [2, -2]


@pytest.mark.filterwarnings("ignore:.*compiler.disable")
def test_a_disabled_function_runs_on_every_call(capsys):
    log = torch.compiler.disable(lambda: print(end="."))
    fast = torch.compile(lambda x: log() or x + 1)
    assert [fast(up.ones(1)).item() for _ in range(12)] == [2] * 12
    assert capsys.readouterr().out == "." * 12


@pytest.mark.filterwarnings("ignore:.*it adds to")
@pytest.mark.parametrize("counts", [True, False])
def test_counters_and_logs_miss_no_call(counts):
    class Counting(nn.Module):
        def forward(self, x):
            if counts:
                self.calls += 1
            else:
                self.log.append(1)
            return x + 1

    model = torch.compile(Counting())
    model.calls, model.log = 0, []
    assert [model(up.ones(1)).item() for _ in range(12)] == [2] * 12
    assert model.calls + len(model.log) == 12


def test_scripted_and_traced_modules_share_tensors_but_not_modes():
    model = nn.Sequential(nn.Linear(2, 50), nn.Dropout()).eval()
    scripted, traced = torch.jit.script(model), torch.jit.trace(model, x := up.ones(2))
    assert scripted[0].weight is model[0].weight
    assert isinstance(scripted, torch.jit.ScriptModule)
    assert not scripted.train()(x).equal(model(x))
    assert traced.train()(x).equal(model(x))
    assert torch.jit.isinstance({"a": [x, None]}, dict[str, list[up.Tensor | None]])
    assert not torch.jit.isinstance((x, 1), tuple[up.Tensor, str])


def test_onnx_export_writes_to_a_file_object():
    def scale(x, *, by):
        return x * by + torch.onnx.is_in_onnx_export()

    x, file = up.ones(2), io.BytesIO()
    torch.onnx.export(scale, (x,), file, kwargs={"by": x}, do_constant_folding=True)
    graph = onnx.load_from_string(file.getvalue()).graph
    assert [value.name for value in graph.input] == ["x", "by"]
    assert not torch.compiler.is_compiling()


def test_a_custom_operator_uses_its_formula():
    @torch.library.custom_op("tests::rounded", mutates_args=())
    def rounded(x):
        return x.round()

    torch.library.register_autograd("tests::rounded", lambda ctx, grad: grad * 3)
    torch.ops.tests.rounded(x := up.tensor(0.7, requires_grad=True)).backward()
    assert (rounded(x).item(), x.grad.item()) == (1, 3)


def test_checkpoint_sequential_applies_each_function_once():
    x = up.ones(1, requires_grad=True)
    torch.utils.checkpoint.checkpoint_sequential([lambda v: v * v] * 5, 2, x).backward()
    assert x.grad.item() == 32


@pytest.mark.parametrize(("reverse", "expected"), [(False, [1, 12, 123]), (True, [321, 32, 3])])
def test_associative_scan_keeps_the_order(reverse, expected):
    def append_digits(first, second):
        return first[0] * second[0], first[1] * second[0] + second[1]

    pairs = up.full((1, 3), 10), up.tensor([[1, 2, 3]])
    scanned = torch._higher_order_ops.associative_scan(append_digits, pairs, 1, reverse)
    assert scanned[1].tolist() == [expected]


def test_trees_are_mapped_leaf_by_leaf():
    tree = {"a": [1, (2, None)], "b": torch.backends}
    leaves, spec = _pytree.tree_flatten(tree)
    assert _pytree.tree_unflatten(leaves, spec) == tree
    assert _pytree.tree_map(max, {"a": 1, "b": [5]}, {"b": [2], "a": 3}) == {"a": 3, "b": [5]}
    with pytest.raises(ValueError, match="not nested in the same way"):
        _pytree.tree_map(max, [1], (1,))


def test_the_accelerator_is_there_only_if_upslope_has_one():
    has_gpu = "cuda" in run_tool("upslope", "devices").stdout
    assert torch.cuda.is_available() == torch.accelerator.is_available() == has_gpu
    assert torch.get_device_module() is (torch.cuda if has_gpu else torch.cpu)
    assert not torch.backends.mps.is_available()


def test_two_ranks_use_pytorchs_calls(tmp_path):
    program = """
        import os, pytest, torch, torch.distributed as dist
        from torch.nn.parallel import DistributedDataParallel

        assert not dist.is_initialized()
        with pytest.raises(RuntimeError, match="mpirun -n 3"):
            dist.init_process_group("gloo", world_size=3)
        dist.init_process_group("nccl")
        rank = int(os.environ["RANK"])
        x, both, objects = torch.tensor([rank + 1.0]), torch.empty(2), [None, None]
        dist.all_gather_into_tensor(both, x, async_op=True).wait()
        dist.reduce(x, 1, dist.ReduceOp.SUM, dist.group.WORLD)
        dist.all_gather_object(objects, "a" * rank)
        assert (both.tolist(), x.item(), objects) == ([1, 2], [1, 3][rank], ["", "a"])
        dist.reduce_scatter_tensor(x, both)
        assert x.item() == [2, 4][rank]

        model = DistributedDataParallel(norm := torch.nn.BatchNorm1d(1))
        for synchronizes, gradient in (False, 2 * rank), (True, 2):
            model.require_backward_grad_sync = synchronizes
            (model(torch.full((2, 1), float(rank))) * rank).sum().backward()
            assert norm.bias.grad.item() == gradient
        model.eval()(torch.ones(1, 1))
        assert norm.running_mean.item() == 0
        dist.destroy_process_group()
        print(dist.is_initialized())
    """
    mpirun = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-n", "2"]
    assert run_script(tmp_path, program, *mpirun).count("False") == 2


def test_a_library_may_name_what_is_missing_until_it_uses_that(tmp_path):
    library = """
        import torch
        import torch.distributed.rpc as rpc
        from torch.nn import Hologram
        from torch.sparse.blocks import FLAG, Block

        try:
            from torch.nn import Prism
        except ImportError:
            Prism = None
        try:
            from . import fused
        except ImportError:
            fused = None
        FOUND = hasattr(torch.nn, "Hologram"), rpc.is_available(), Prism or fused
        TABLE = {torch.ops.aten.add.default: 1, torch.qint8: 2}

        class Layer(Hologram):
            part: Block[int] | torch.Nested.Tensor | None = None

        def is_remote(x):
            return isinstance(x, rpc.RRef)

        def use():
            return torch.qint8
    """
    (tmp_path / "library").mkdir()
    (tmp_path / "library" / "fused.py").write_text("import torch.utils.cpp_extension")
    (tmp_path / "library" / "__init__.py").write_text(textwrap.dedent(library))
    program = """
        import library, pytest, torch

        assert library.FOUND == (False, False, None) and not library.is_remote(1)
        for use in library.Hologram, library.Layer, lambda: bool(library.FLAG):
            with pytest.raises(RuntimeError, match="Upslope lacks torch.*Hologram|FLAG"):
                use()
        with pytest.raises(AttributeError, match="lacks torch.qint8"):
            library.use()
    """
    run_script(tmp_path, program)
    with pytest.raises(AssertionError, match=r"NotFoundError: Upslope lacks torch\.utils\.tensorb"):
        run_script(tmp_path, "from torch.utils.tensorboard import SummaryWriter")


def test_released_behaviour_gives_way_under_pytorchs_name(tmp_path):
    program = """
        import numpy as np, torch

        class SavesTwice(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                ctx.save_for_backward(x + 5)
                ctx.save_for_backward(x)
                return x * 1

            @staticmethod
            def backward(ctx, grad):
                return ctx.saved_tensors[0] + ctx.saved_variables[0]

        class Tagged(torch.Tensor):
            pass

        x, array = torch.ones(1, requires_grad=True), np.ones(1, np.float32)
        for y in SavesTwice.apply(x), torch.Tensor(x * 2), (x * 2).as_subclass(Tagged):
            assert torch.autograd.grad(y, x)[0].item() == 2
        seen = []
        x.register_hook(seen.append), x.register_hook(seen.append), x.backward()
        assert seen[0] is seen[1]
        torch.Tensor(array).add_(1), torch.FloatTensor(array).add_(1)
        assert array[0] == 3 and torch.Tensor([np.ones(1)]).dtype == torch.float32
        assert isinstance(np.exp(x.detach()), torch.Tensor)
    """
    run_script(tmp_path, program)


def test_the_loader_has_no_state_for_libraries_to_save():
    @typing.runtime_checkable
    class Stateful(typing.Protocol):
        def state_dict(self): ...
        def load_state_dict(self, state): ...

    loader = torch.utils.data.DataLoader([1])
    assert not hasattr(loader, "state_dict")
    assert not isinstance(loader, Stateful)
