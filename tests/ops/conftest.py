import pytest


@pytest.fixture(params=["eager", "compiled"])
def mode(request):
    """Wraps a function of tensors."""
    from support.tensors import compiled, torch  # which skips the test where there is no PyTorch

    torch.manual_seed(0)
    return compiled if request.param == "compiled" else lambda function: function
