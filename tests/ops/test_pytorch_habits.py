"""What a user of PyTorch takes for granted: closures that change, autocast, and the usual scalar loss."""

import pytest

import warpsmith as ws
from support.tensors import WHERE, close, compiled, randn, torch


def ones(*shape, **options):
    return torch.ones(shape, device=WHERE, **options)


@pytest.mark.parametrize("kind", ["pointwise", "epilogue"])
def test_each_gradient_has_the_value_that_its_forward_pass_saw(mode, kind):
    settings = {}

    def scaled(z):
        return z * settings["scale"]

    pointwise, identity = ws.ops.pointwise(scaled), torch.eye(8, device=WHERE).bfloat16()
    call = mode(lambda x: pointwise(x) if kind == "pointwise" else ws.ops.matmul(x, identity, epilogue=scaled))
    leaves, results = [ones(8, 8, dtype=torch.bfloat16, requires_grad=True) for _ in range(3)], []
    for leaf, settings["scale"] in zip(leaves, (2.0, 2.0, 3.0), strict=True):
        results.append(call(leaf))
    settings["scale"] = 5.0
    sum(results).sum().backward()
    assert [each[0, 0].item() for each in results] == [each.grad[0, 0].item() for each in leaves] == [2, 2, 3]


def test_compiled_code_tells_closures_of_one_function_apart():
    def scaling(scale):
        return lambda z: z * scale

    x = ones(8, 8, dtype=torch.bfloat16)
    product = compiled(lambda epilogue: ws.ops.matmul(x, x, epilogue=epilogue))
    applied = compiled(lambda function: function(x))
    assert [product(scaling(scale))[0, 0].item() for scale in (2.0, 3.0)] == [16, 24]
    with torch.compiler.set_stance("fail_on_recompile"):
        assert product(scaling(3.0))[0, 0] == 24
    assert [applied(ws.ops.pointwise(scaling(scale)))[0, 0].item() for scale in (2.0, 3.0, 4.0)] == [2, 3, 4]


@pytest.mark.parametrize("lower", [torch.bfloat16, torch.float16])
def test_a_product_under_autocast_is_pytorchs(mode, lower):
    a, b = randn(8, 16, requires_grad=True), randn(16, 8).bfloat16().requires_grad_()
    with torch.autocast(WHERE, lower):
        ours, theirs = mode(lambda a, b: ws.ops.matmul(a, b))(a, b), a @ b
        with torch.autocast(WHERE, enabled=False), pytest.raises(ws.LaunchError, match="float32"):
            ws.ops.matmul(a, b)
    close(ours, theirs)
    close(*[torch.autograd.grad(each.sum(), (a, b)) for each in (ours, theirs)], rtol=2**-7, atol=1e-3)


def test_the_other_operations_take_the_types_that_pytorchs_do():
    @ws.custom_op(outputs=lambda x: (x.shape, x.dtype), autocast="lower")
    def copy(out, x):
        ws.ops.pointwise(lambda x: x)(x, out=out)

    q, w = randn(1, 1, 2, 64), randn(2, 2).bfloat16()
    with torch.autocast(WHERE, torch.bfloat16):
        lowered = [ws.ops.attention(q, q, q), copy(q)]
        kept = [ws.ops.transpose(q), ws.ops.linear_step(w, w[0], w[1], 0.1)[0]]
        kept.append(ws.ops.cross_entropy_loss(w, torch.tensor([0, 1], device=WHERE)))
    assert {each.dtype for each in lowered} == {torch.bfloat16}
    assert {each.dtype for each in kept} == {torch.float32}


@pytest.mark.parametrize("reduction", ["mean", "sum"])
@pytest.mark.parametrize("targets", [[[3, -100, 0], [-100, -100, 10]], [[-100] * 3] * 2], ids=["some", "all"])
def test_the_scalar_loss_leaves_out_ignored_rows(mode, reduction, targets):
    logits, targets = randn(2, 4, 11, requires_grad=True), torch.tensor(targets, device=WHERE)
    ours = mode(lambda x: ws.ops.cross_entropy_loss(x[:, :-1], targets, reduction=reduction))(logits)
    theirs = torch.nn.functional.cross_entropy(logits[:, :-1].mT, targets, reduction=reduction)
    close(ours, theirs, equal_nan=True)
    close(*[torch.autograd.grad(3 * each, logits) for each in (ours, theirs)])


@pytest.mark.parametrize(("rows", "classes"), [(0, 5), (1, 1), (600, 8), (2, 4099), (2, 100_003)])
def test_the_scalar_loss_adds_up_the_rows_losses(rows, classes):
    logits, targets = randn(rows, classes).bfloat16(), torch.arange(rows, device=WHERE) % classes
    ours = ws.ops.cross_entropy_loss(logits, targets, ignore_index=1, reduction="sum")
    close(
        ours.double(),
        torch.nn.functional.cross_entropy(logits.double(), targets, ignore_index=1, reduction="sum"),
        rtol=2e-6,
        atol=1e-6,
    )


def test_compiled_code_follows_the_module_whose_method_is_the_epilogue():
    class Scaled(torch.nn.Module):
        def epilogue(self, z):
            return z * self.scale

        def forward(self, x):
            return ws.ops.matmul(x, x, epilogue=self.epilogue)

    first, second, x = Scaled(), Scaled(), ones(8, 8, dtype=torch.bfloat16)
    call, found = compiled(lambda module: module(x)), []
    for module, module.scale in [(first, 2.0), (second, 3.0), (first, 3.0)]:
        found.append(call(module)[0, 0].item())
    assert found == [16, 24, 24]


@pytest.mark.parametrize(
    "call",
    [ws.ops.pointwise(lambda z: z + 1), lambda x: ws.ops.matmul(x, x), ws.ops.transpose],
    ids=["pointwise", "matmul", "transpose"],
)
def test_dynamo_never_looks_into_the_imported_modules(call):
    """PyTorch 2.11 fails there if its own tracing imports one."""
    guards = torch._dynamo.explain(lambda x: call(x))(ones(8, 8, dtype=torch.bfloat16)).out_guards
    assert guards and not [each.name for each in guards if ".modules" in each.name]
